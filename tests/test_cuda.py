"""The CUDA learner. The tests that are marked `gpu` need a real one."""

import contextlib
import os
import shutil
import subprocess
import sys

import pytest
import torch
from helpers import CASES, LEARNS, ROOT, flags, run, train

import her
from her.bench import cuda, gpu_check
from her.bench.update import ByAutograd, random_batches, updates_for
from her.engine import device
from her.engine.graphs import Captured
from her.tracking.metrics_reader import read_metrics

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@gpu
def test_cuda_agrees_with_the_cpu_eagerly_and_as_graphs():
    result = cuda.measure(torch.device("cuda", 0), rounds=1)
    assert result["agrees"], result
    assert result["captured"]


@gpu
def test_an_update_never_waits_for_the_gpu():
    learner, batch = updates_for(torch.device("cuda")), random_batches(1)[0].cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        learner.update(batch, with_actor=True)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert learner.optimiser.adam.counts.tolist() == [1, 1]


@gpu
@pytest.mark.parametrize("graphs", [False, True])
def test_cuda_learns_and_its_run_resumes_on_the_cpu(graphs, tmp_path):
    first = train("toys:Point-v0", tmp_path, LEARNS, device="cuda", cuda_graphs=graphs)
    assert first.success_rate >= 0.9
    assert her.train(her.Config(resume=tmp_path, device="cpu", steps=first.steps + 100)).success_rate >= 0.9


@gpu
@pytest.mark.parametrize("case", CASES)
def test_every_algorithm_updates_on_cuda_and_resumes_on_the_cpu(case, tmp_path):
    first = train(CASES[case][0], tmp_path, CASES[case][1], steps=200, device="cuda")
    second = her.train(her.Config(resume=tmp_path, device="cpu", steps=400))
    assert second.metrics[-1]["updates"] > first.metrics[-1]["updates"] > 0


@gpu
@pytest.mark.parametrize("learners", ["all", "1"])
def test_two_ranks_learn_reach_on_cuda(learners, tmp_path):
    options = flags({}, env="FetchReach-v4", device="cuda", cuda_graphs=True, learners=learners)
    run("train", "--out", tmp_path, *options, ranks=2)
    assert read_metrics(tmp_path)[-1]["success_rate"] == 1


@pytest.mark.slow
def test_the_check_against_the_cpu_notices_a_wrong_learner(monkeypatch):
    def skewed(device, graphs=None):
        learner = updates_for(device)
        if graphs is not None:
            learner.learner.bounds[1] = -5
        return learner

    monkeypatch.setattr(cuda, "updates_for", skewed)
    monkeypatch.setattr(cuda, "median_rates", lambda contestants, rounds: {})
    result = cuda.measure(torch.device("cpu"), rounds=1)
    assert (result["errors"]["eager"], result["errors"]["replay"], result["agrees"]) == (0, 0, False)


def test_a_failed_capture_falls_back_to_eager_and_loses_no_call(monkeypatch):
    class Stream:
        def wait_stream(self, other):
            pass

    def refuse(*arguments, **options):
        raise RuntimeError("not capturable")

    fakes = {"Stream": Stream, "current_stream": Stream, "stream": contextlib.nullcontext}
    for name, fake in (fakes | {"CUDAGraph": object, "graph": refuse}).items():
        monkeypatch.setattr(torch.cuda, name, fake)
    calls, notes = [], []
    function = Captured(lambda: calls.append(1), notes.append)
    for _ in range(6):
        function()
    assert (len(calls), len(notes), function.captured) == (6, 1, False)
    assert gpu_check.CAPTURE_FAILED in notes[0]


@pytest.mark.parametrize(
    ("given", "captured"),
    [({}, True), ({"kind": ByAutograd}, False), ({"critic": "her.bench.update:PlainCritic"}, False)],
)
def test_a_users_code_is_never_frozen_in_a_graph(given, captured, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "Stream", object)
    updates = updates_for(torch.device("cpu"), graphs=True, **given)
    assert [isinstance(call, Captured) for call in updates.gradients + updates.steps] == [captured] * 2 + [True] * 2
    assert ("run eagerly" in capsys.readouterr().err) != captured


@pytest.mark.parametrize("failed", [False, True])
def test_the_gpu_check_fails_when_capture_did(failed, tmp_path, monkeypatch):
    # This job ends well, as training does after it has fallen back.
    job = f"import sys; print({gpu_check.CAPTURE_FAILED * failed!r}, file=sys.stderr)"
    monkeypatch.setattr(gpu_check, "mpirun", lambda ranks: [sys.executable, "-c", job])
    row = dict.fromkeys(("steps", "updates", "seconds", "success_rate", "ranks"), 1)
    monkeypatch.setattr(gpu_check, "read_metrics", lambda folder: [row])
    with pytest.raises(her.HerError, match="capture failed") if failed else contextlib.nullcontext():
        assert gpu_check.Check("cuda", 60_000, tmp_path).training(graphs=True)["passed"]


def test_a_gpu_that_torch_cannot_use_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(device, "_NVIDIA_DRIVER", tmp_path / "driver")
    assert "NVIDIA" not in device.choose_device("auto", 0)[1]
    (tmp_path / "driver").touch()
    assert "has an NVIDIA driver" in device.choose_device("auto", 0)[1]


@pytest.mark.parametrize(("driver", "wanted"), [("13.0", "torch==2"), ("12.4", "/cu126 "), ("11.8", None)])
def test_setup_installs_the_torch_that_fits_the_driver(driver, wanted, tmp_path):
    shutil.copytree(ROOT / "launch", tmp_path / "launch")
    tools = tmp_path / ".venv/bin"
    tools.mkdir(parents=True)
    scripts = {"nvidia-smi": f"echo '| CUDA Version: {driver} |'", "pip": '[ $1 = install ] && echo "$@"', "python": ""}
    for name, script in (scripts | {"uname": "echo Linux"}).items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    environ = {"PATH": f"{tools}:{os.environ['PATH']}", "PYTHON": sys.executable}
    job = subprocess.run([tmp_path / "launch/setup.sh"], env=environ, capture_output=True, text=True, check=False)
    if wanted:
        assert wanted in job.stdout.splitlines()[0]
    else:
        assert (job.returncode, job.stdout, "Update the driver" in job.stderr) == (2, "", True)
