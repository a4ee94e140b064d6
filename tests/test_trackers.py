"""Trackers that do not answer, and stores that several runs share. All are on this machine."""

import contextlib
import http.server
import json
import signal
import sqlite3
import threading

import psutil
import pytest
from helpers import TINY, finish, flags, start, wait_until

import her
from her.tracking.trackers import Tracker


@pytest.fixture(autouse=True)
def local_only(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


class WandbMock(http.server.BaseHTTPRequestHandler):
    """Lets a run start, and is out of service for its data."""

    def do_POST(self):
        asked = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        project = {"id": "1", "name": "her", "entity": {"id": "1", "name": "me"}}
        bucket = {"id": "1", "name": "run", "displayName": "run", "project": project}
        data = {"viewer": {"id": "1", "entity": "me", "username": "me"}, "upsertBucket": {"bucket": bucket}}
        body = json.dumps({"data": data}).encode()
        starting = any(query in asked for query in (b"viewer", b"upsertBucket", b"RunResumeStatus"))
        self.send_response(200 if starting else 503)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def failing_wandb(monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), WandbMock) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setenv("WANDB_MODE", "online")
        yield
        server.shutdown()


def test_a_run_ends_though_wandb_does_not_answer(failing_wandb, tmp_path, monkeypatch, capsys):
    def wait_for_wandb(progress):
        (tracker,) = set(psutil.Process().children()) - before
        while not (tmp_path / "run/.wandb-id").exists():
            assert tracker.status() != psutil.STATUS_ZOMBIE
            threading.Event().wait(0.05)
        started.extend([tracker, *tracker.children(recursive=True)])

    before, started = set(psutil.Process().children()), []
    monkeypatch.setattr("her.tracking.trackers._CLOSING_SECONDS", 0.5)
    monkeypatch.setattr("her.tracking.trackers._VIDEO_SECONDS", 0)
    her.train(her.Config("toys:Point-v0", "run", **TINY, steps=48, track="wandb"), wait_for_wandb)
    assert capsys.readouterr().err.count("wandb failed, and the run goes on: it does not answer") == 1
    left = psutil.wait_procs(started, timeout=0)[1]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in left)


@pytest.mark.slow
def test_sigterm_stops_a_run_whose_wandb_does_not_answer(failing_wandb, tmp_path):
    job = start("train", "--env=toys:Point-v0", "--out=run", *flags(steps=10**9, track="wandb"))
    try:
        wait_until(lambda: (tmp_path / "run/.wandb-id").exists() and (tmp_path / "run/checkpoint").exists(), job)
        job.send_signal(signal.SIGTERM)
        assert "Stopped by SIGTERM" in finish(job, 128 + signal.SIGTERM, timeout=45).stderr
    finally:
        job.kill()


def tracked_steps(store):
    """Of each run in it."""
    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{store}")
    runs = client.search_runs([client.get_experiment_by_name("her").experiment_id])
    return [sorted(point.step for point in client.get_metric_history(run.info.run_id, "steps")) for run in runs]


def test_mlflow_gets_the_rows_that_it_lacks_and_no_step_twice(tmp_path):
    (tmp_path / "metrics.csv").write_text("steps,updates,seconds,success_rate,mean_return\n10,1,1,0,0\n")
    notes = []
    tracker = Tracker("mlflow", tmp_path, {"label": None}, notes.append)
    for steps in (10, 20):
        tracker.log({"steps": steps, "success_rate": None})
    tracker.close(finished=False)
    with contextlib.closing(sqlite3.connect("mlflow.db")) as store:
        assert store.execute("select step from metrics where key = 'steps' order by step").fetchall() == [(10,), (20,)]
    assert notes == []


@pytest.mark.slow
def test_parallel_runs_share_a_new_default_store(tmp_path):
    script = """
import pathlib, sys
from her.tracking.trackers import Tracker
tracker = Tracker("mlflow", pathlib.Path(sys.argv[1]), {"label": None}, print)
tracker.log({"steps": 1})
tracker.close(finished=False)
"""
    for job in [start(name, program=("-c", script)) for name in "abc"]:
        assert finish(job).stdout == ""
    assert tracked_steps(tmp_path / "mlflow.db") == [[1]] * 3


@pytest.mark.slow
def test_a_resume_from_another_folder_continues_its_mlflow_run_and_repeats_no_step(tmp_path, monkeypatch):
    def crash(progress):
        if progress.metrics["steps"] == 1440:
            raise RuntimeError("two rows past the checkpoint")

    with pytest.raises(RuntimeError, match="past the checkpoint"):
        her.train(her.Config("toys:Point-v0", "run", **TINY, steps=1920, track="mlflow"), crash)
    (tmp_path / "elsewhere").mkdir()
    job = start("train", "--resume", tmp_path / "run", cwd=tmp_path / "elsewhere")
    assert "mlflow failed" not in finish(job).stderr
    assert tracked_steps(tmp_path / "mlflow.db") == [[480, 960, 1440, 1920]]
    assert not list((tmp_path / "elsewhere").iterdir())
