"""The CUDA learner. The tests that are marked `gpu` need a real one."""

import contextlib
import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from helpers import LEARNS, ROOT, flags, run, train
from test_placement import HINDSIGHT, WHOLE_RUNS, whole_run

import her
from her.bench import cuda, gpu_check
from her.bench.update import ByAutograd, random_batches, updates_for
from her.engine import device
from her.engine.comm import Communicator
from her.engine.graphs import Captured
from her.run import placing
from her.settings.run import RunSettings
from her.tracking.metrics_reader import read_metrics

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@gpu
def test_cuda_agrees_with_the_cpu_eagerly_and_as_graphs():
    result = cuda.measure(torch.device("cuda", 0), rounds=1)
    assert result["agrees"], result
    assert result["captured"]


@gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode is a prototype")
def test_an_update_never_waits_for_the_gpu():
    learner, batch = updates_for(torch.device("cuda")), random_batches(1)[0].cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        learner.update(batch, with_actor=True)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert learner.optimiser.adam.counts.tolist() == [1, 1]


@gpu
@pytest.mark.parametrize(
    ("wanted", "learners", "taken"), [("cuda", "all", "cuda:0"), ("auto", 1, "cuda:0"), ("auto", "all", "cpu")]
)
def test_many_learners_take_turns_on_a_gpu_only_if_told_to(wanted, learners, taken, tmp_path):
    arguments = flags(env="toys:Point-v0", out=tmp_path, steps=200, device=wanted, learners=learners)
    done = run("train", *arguments, ranks=5, env={"CUDA_VISIBLE_DEVICES": "0"})
    assert f"device {taken} (" in done.stderr
    assert ("warning: 5 learners take turns on one GPU" in done.stderr) == (wanted == "cuda")


@pytest.mark.learns
@gpu
@pytest.mark.parametrize("graphs", [False, True])
def test_cuda_learns_and_its_run_resumes_on_the_cpu(graphs, tmp_path):
    first = train("toys:Point-v0", tmp_path, LEARNS, device="cuda", cuda_graphs=graphs)
    assert first.success_rate >= 0.9
    assert her.train(her.Config(resume=tmp_path, device="cpu", steps=first.steps + 100)).success_rate >= 0.9


@gpu
@pytest.mark.parametrize(("env", "settings"), [*HINDSIGHT, ("her/Spotlight-v0", {})])
def test_graphs_make_the_same_updates_as_eager_calls(env, settings, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    brief = {"steps": 400, "episodes_per_cycle": 1, "eval_episodes": 1, "probe": False, "device": "cuda"} | settings
    eager, graphs = (train(env, tmp_path / str(on), cuda_graphs=on, **brief).metrics[-1] for on in (False, True))
    assert gpu_check.CAPTURE_FAILED not in capsys.readouterr().err
    assert graphs["updates"] >= 40
    for name in ("critic_loss", "actor_loss", "mean_q"):
        assert graphs[name] == pytest.approx(eager[name], rel=1e-4)


@gpu
@pytest.mark.parametrize("case", WHOLE_RUNS)
def test_every_algorithm_updates_on_cuda_and_resumes_on_the_cpu(case, point_run, tmp_path):
    env, settings = whole_run(case, point_run)
    first = train(env, tmp_path, settings, steps=200, device="cuda")
    second = her.train(her.Config(resume=tmp_path, device="cpu", steps=400))
    assert second.metrics[-1]["updates"] > first.metrics[-1]["updates"] > 0


@pytest.mark.learns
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


@pytest.mark.parametrize(
    ("wanted", "images", "gpus", "taken", "warned"),
    [
        ("auto", False, "aaa", "cuda", False),
        ("auto", False, "aaaa", "cpu", False),
        ("auto", False, "abab", "cuda", False),
        ("auto", False, "abbbb", "cpu", False),  # all wait for the crowded one
        ("auto", True, "aaaa", "cuda", True),
        ("cuda", False, "aaaa", "cuda", True),
    ],
)
def test_a_crowded_gpu_is_avoided_or_warned_of(wanted, images, gpus, taken, warned, monkeypatch, capsys):
    world = Communicator()
    world.size = len(gpus)
    world.allgather = lambda own: list(gpus) if own == gpus[0] else [own]
    monkeypatch.setattr(placing, "gpu_identity", lambda place: gpus[0])
    monkeypatch.setattr(placing, "choose_device", lambda name, place: (torch.device(name.replace("auto", "cuda")), ""))
    context, _ = placing.place_ranks(RunSettings(device=wanted), world, images)
    assert (context.device.type, "take turns" in capsys.readouterr().err) == (taken, warned)
    assert context.gpu_sharers == (gpus.count("a") if taken == "cuda" else 1)


def test_a_gpu_that_torch_cannot_use_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(device, "_NVIDIA_DRIVER", tmp_path / "driver")
    assert "NVIDIA" not in device.choose_device("auto", 0)[1]
    (tmp_path / "driver").touch()
    assert "has an NVIDIA driver" in device.choose_device("auto", 0)[1]


def test_the_gpu_check_records_any_error_and_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check.Check, "agreement", lambda self: len(5))
    monkeypatch.setattr(gpu_check.Check, "training", lambda self, graphs: {"passed": True})
    monkeypatch.setattr(gpu_check.Check, "resume", lambda self: {"passed": True})
    monkeypatch.setattr(sys, "argv", ["gpu-check", "--out", str(tmp_path / "check.json")])
    assert gpu_check.main() == 1
    result = json.loads((tmp_path / "check.json").read_text())
    assert [result[part]["passed"] for part in ("agreement", "eager", "graphs", "resume")] == [False, True, True, True]
    assert "TypeError" in result["agreement"]["error"]


def run_script(name, folder, tools, mocks):
    """Runs a copy of a script of launch/, with shell scripts in the place of some programs."""
    shutil.copytree(ROOT / "launch", folder / "launch")
    (folder / tools).mkdir(parents=True)
    for program, script in mocks.items():
        (folder / tools / program).write_text(f"#!/bin/sh\n{script}\n")
        (folder / tools / program).chmod(0o755)
    environ = {"PATH": f"{folder / tools}:{os.environ['PATH']}", "PYTHON": sys.executable}
    return subprocess.run([folder / "launch" / name], env=environ, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("driver", "capabilities", "wanted"),
    [
        ("13.0", "8.9", "torch==2"),
        ("13.0", "7.5 12.0", "torch==2"),
        ("13.0", "7.0", "/cu126 "),  # a V100
        ("13.0", "9.0 6.1", "/cu126 "),
        ("12.4", "8.6", "/cu126 "),
        ("12.8", "12.0", "/cu128 "),  # an RTX 50
        ("12.9", "10.0 8.0", "/cu128 "),
        ("12.4", "N/A", "/cu126 "),
        ("13.0", "N/A", "torch==2"),
        ("11.8", "8.0", "Update the driver"),
        ("13.0", "7.0 12.0", "No build of torch"),
    ],
)
def test_setup_installs_the_torch_that_fits_the_driver_and_every_gpu(driver, capabilities, wanted, tmp_path):
    smi = f"""case $1 in
        --query-gpu=compute_cap) printf '%s\\n' {capabilities};;
        *) echo '| CUDA Version: {driver} |';;
    esac"""
    mocks = {"nvidia-smi": smi, "pip": '[ $1 = install ] && echo "$@"', "python": "", "uname": "echo Linux"}
    job = run_script("setup.sh", tmp_path, ".venv/bin", mocks)
    if wanted[0].isupper():
        assert (job.returncode, job.stdout, wanted in job.stderr) == (2, "", True)
    else:
        assert wanted in job.stdout.splitlines()[0]


def test_the_offline_check_unpacks_with_a_python_that_has_no_tar_filter(tmp_path):
    (tmp_path / "packed").mkdir()
    (tmp_path / "packed/mujoco.py").touch()
    shutil.make_archive(tmp_path / "offline", "xztar", tmp_path / "packed")
    # This refuses --filter as Python 3.11.2 does, and lists the unpacked files in place of the check.
    python = f"""case $* in
        *--filter*) exit 2;;
        *gpu_check*) ls "${{PYTHONPATH#*:}}";;
        *) exec {sys.executable} "$@";;
    esac"""
    job = run_script("gpu-check.sh", tmp_path, "bin", {"python3": python})
    assert (job.returncode, job.stdout, job.stderr) == (0, "mujoco.py\n", "")
