"""Sweeps and trackers."""

import os
import signal

import pytest
from helpers import TESTS, finish, flags, start, train, wait_until

import her
from her.cli import main
from her.reports.runs import find_runs
from her.reports.tables import cells
from her.tracking.metrics_reader import read_metrics

SMALL = flags(env="toys:Point-v0", steps=960)


@pytest.fixture(autouse=True)
def toys_for_the_runs(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")])))


def table_without_times(folder):
    return [row[:4] + row[5:] for row in cells(find_runs([folder]), 0.1, each_seed=True)]


@pytest.mark.slow
def test_a_failed_run_stops_no_other_and_finished_ones_are_skipped(tmp_path, capsys):
    words = ["sweep", "--out", str(tmp_path), *SMALL, "--seeds", "1", "--final-episodes", "5", "--jobs", "2"]
    assert main([*words, "--grid", "learning-rate=1e30,1e-3"]) == 1
    said = capsys.readouterr().err
    assert "1 of 2 runs failed" in said
    assert "Learning diverged" in said
    good, failed = sorted(find_runs([tmp_path]), key=lambda run: not run.rows)
    assert (failed.folder, failed.rows) == (tmp_path / "learning_rate=1e30/seed-1", [])
    assert (good.folder, good.final["final"]["episodes"]) == (tmp_path / "learning_rate=1e-3/seed-1", 5)
    assert main([*words, "--grid", "learning-rate=1e-3"]) == 0
    assert "1 finished before, 0 to go" in capsys.readouterr().err
    assert main([*words, "--grid", "learning-rate=1e-3", "--noise", "0.5"]) == 2
    assert "holds another run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--grid", "gamma=0.9,1.5"], "gamma must be"),
        (["--grid", "gama=0.9"], "Did you mean --gamma?"),
        (["--grid", "gamma=0.9,0.90"], "same settings twice"),
        (["--grid", "gamma"], "NAME=VALUE"),
        (["--grid", "replay_size=100,5"], "at least 12"),
        (["--grid", "env_kwargs.colour=red"], "colour"),
        (["--critic", "ideas:Absent"], "no class or function Absent"),
        (["--seeds", "1", "1"], "seed twice"),
        (["--seed", "1"], "from --seeds"),
    ],
)
def test_a_wrong_setting_is_refused_before_anything_starts(words, message, tmp_path, capsys):
    assert main(["sweep", "--out", str(tmp_path / "sweep"), *SMALL, *words]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "sweep").exists()


@pytest.mark.slow
def test_a_sweep_killed_halfway_gives_the_table_of_an_uninterrupted_one(tmp_path):
    words = ["sweep", *SMALL, "--steps=1920", "--jobs=2", "--grid", "gamma=0.8,0.9", "--grid", "noise=0.1,0.3", "--out"]
    assert main([*words, str(tmp_path / "whole")]) == 0
    job = start(*words, tmp_path / "cut", start_new_session=True)
    wait_until(lambda: len(list(tmp_path.glob("cut/*/*/checkpoint"))) >= 6, job, timeout=400)
    os.killpg(job.pid, signal.SIGKILL)
    finish(job, None)
    assert main([*words, str(tmp_path / "cut")]) == 0
    assert table_without_times(tmp_path / "cut") == table_without_times(tmp_path / "whole")
    assert len(table_without_times(tmp_path / "cut")) == 5


@pytest.mark.slow
def test_mlflow_gets_settings_metrics_policy_and_video_and_continues_on_resume(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/store.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    train("toys:Point-v0", "run", steps=480, track="mlflow")
    her.train(her.Config(resume="run", steps=960))
    client = mlflow.MlflowClient()
    (tracked,) = client.search_runs([client.get_experiment_by_name("her").experiment_id])
    assert (tracked.info.status, tracked.data.params["batch_size"]) == ("FINISHED", "64")
    assert [point.step for point in client.get_metric_history(tracked.info.run_id, "mean_return")] == [480, 960]
    assert {file.path for file in client.list_artifacts(tracked.info.run_id)} == {"policy.safetensors", "last.mp4"}


def test_wandb_offline_keeps_one_id_across_a_resume(tmp_path, monkeypatch, capsys):
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    train("toys:Point-v0", tmp_path / "run", steps=480, track="wandb")
    her.train(her.Config(resume=tmp_path / "run", steps=960))
    logs = list(tmp_path.glob("run/wandb/offline-*/*.wandb"))
    assert (len(logs), len({log.name for log in logs})) == (2, 1)
    assert all(
        word in logs[1].read_bytes() for word in (b"success_rate", b"batch_size", b"policy.safetensors", b".mp4")
    )
    assert "wandb failed" not in capsys.readouterr().err


def test_a_trackers_failure_never_ends_a_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "no-such-scheme://")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    train("toys:Point-v0", tmp_path, steps=960, track="mlflow")
    assert len(read_metrics(tmp_path)) == 2
    assert capsys.readouterr().err.count("mlflow failed, and the run goes on") == 1
