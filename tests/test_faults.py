"""Real signals, kills and failures in real mpirun jobs."""

import contextlib
import os
import random
import signal
import time

import psutil
import pytest
from helpers import MPIRUN, assert_same_run, finish, flags, run, saved_state, start, wait_until

import her
from her.tracking.metrics_reader import read_metrics

ENV = "--env=toys:EndsEarly-v0"


def kill_all(job):
    """SIGKILL for the launcher and every rank, as when a node goes down."""
    processes = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    job.communicate()


def rank_process(job, rank):
    for process in psutil.Process(job.pid).children(recursive=True):
        if str(rank) in (process.environ().get("PMI_RANK"), process.environ().get("OMPI_COMM_WORLD_RANK")):
            return process
    raise LookupError(rank)


def evaluations(folder):
    return len(read_metrics(folder)) if (folder / "metrics.csv").exists() else 0


@pytest.mark.parametrize("split", [[], pytest.param(["--learners=1"], marks=pytest.mark.slow)])
def test_each_stop_signal_checkpoints_and_the_resumed_run_is_the_uninterrupted_one(split, tmp_path):
    folder, options = tmp_path / "my run", [ENV, *flags(steps=10**9), *split]
    arguments = ["--out", folder, *options]
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        seen, job = evaluations(folder), start("train", *arguments, ranks=2)
        wait_until(lambda seen=seen: evaluations(folder) > seen + 1, job)
        if number == signal.SIGTERM:
            rank_process(job, 1).send_signal(number)  # one rank's signal stops them all
        else:
            job.send_signal(number)
        said = finish(job, status=None).stderr
        name = "SIGTERM" if number == signal.SIGINT and "openmpi" in MPIRUN else number.name  # as it forwards it
        assert f"Stopped by {name} at {saved_state(folder)['steps']:,} steps" in said
        assert said.count(f"mpirun -n 2 her train --resume '{folder}'") == 1
        arguments = ["--resume", folder]
    steps = f"--steps={saved_state(folder)['steps'] + 500}"
    run("train", *arguments, steps, ranks=2)
    run("train", "--out", tmp_path / "whole", *options, steps, ranks=2)
    assert_same_run(folder, tmp_path / "whole")


@pytest.mark.parametrize("kills", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_kills_at_random_moments_end_in_the_uninterrupted_run(kills, tmp_path):
    # A checkpoint after every cycle, so that many kills land inside one.
    folder, options = tmp_path / "killed", [ENV, *flags(steps=10**9, checkpoint_every=1, eval_every=200)]
    rng, arguments = random.Random(0), ["--out", folder, *options]
    for _ in range(kills):
        job = start("train", *arguments, ranks=2)
        assert any(" steps/s " in line for line in iter(job.stderr.readline, ""))
        time.sleep(rng.uniform(0, 0.5))
        kill_all(job)
        steps = [row["steps"] for row in read_metrics(folder)]
        assert steps == sorted(set(steps))
        arguments = ["--resume", folder]
    total = f"--steps={steps[-1] + 1000}"
    run("train", *arguments, total, ranks=2)
    run("train", "--out", tmp_path / "whole", *options, total, "--checkpoint-every=auto", ranks=2)
    assert_same_run(folder, tmp_path / "whole")


def test_a_second_run_aimed_at_a_live_one_is_refused(tmp_path):
    job = start("train", ENV, "--out", tmp_path, *flags(steps=10**9))
    try:
        wait_until(lambda: evaluations(tmp_path), job)
        for config in (her.Config("toys:Point-v0", tmp_path), her.Config(resume=tmp_path)):
            with pytest.raises(her.InputError, match="Another run is using"):
                her.train(config)
    finally:
        job.terminate()
    assert "\n  her train --resume" in finish(job, status=128 + signal.SIGTERM).stderr


@pytest.mark.parametrize(
    ("fault", "split", "message"),
    [
        ("raise", [], "RuntimeError: the gripper fell off"),
        pytest.param("die", [], "", marks=pytest.mark.slow),
        pytest.param(
            "achieved_goal",
            [],
            "On rank 1: The task returned NaN or infinity in its achieved_goal",
            marks=pytest.mark.slow,
        ),
        ("reward", ["--learners=1"], "On rank 1: The task returned NaN or infinity in its reward"),
        pytest.param("exit", [], "On rank 1: The task called sys.exit(0)", marks=pytest.mark.slow),
        pytest.param("raise", ["--learners=1"], "the gripper fell off", marks=pytest.mark.slow),
        pytest.param("die", ["--learners=1"], "", marks=pytest.mark.slow),
    ],
)
def test_a_fault_on_one_rank_ends_the_whole_job(fault, split, message, tmp_path):
    task = ["--env=toys:Faulty-v0", "--env-kwargs", f"fault={fault}", "rank=1", "episode=25"]
    job = start("train", *task, "--out", tmp_path, *flags(steps=10**9), *split, ranks=2)
    assert any(line == "FAULT\n" for line in iter(job.stderr.readline, ""))
    assert job.wait(timeout=10) != 0
    with job:  # closes its pipes
        said = job.stderr.read()
    assert message in said
    assert ("in step\n" in said) == (fault == "raise")  # the traceback
    assert her.load_policy(tmp_path / "checkpoint").origin["steps"] == 480


@pytest.mark.slow
def test_a_diverging_learner_stops_the_ranks_that_roll_out(tmp_path):
    job = run("train", ENV, "--out", tmp_path, *flags(learning_rate=1e30, learners=1), ranks=2, status=1)
    assert job.stderr.count("Learning diverged") == 1


@pytest.mark.slow
def test_a_really_full_disk_stops_all_ranks_and_resumes(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if os.system(f"mount -t tmpfs -o size=400k tmpfs {disk}") != 0:
        pytest.skip("mounting a small disk needs root")
    try:
        options = [ENV, *flags(steps=8000, checkpoint_every=500)]
        assert "No space left" in run("train", "--out", disk / "run", *options, ranks=2, status=1).stderr
        assert saved_state(disk / "run")["steps"] > 0
        assert os.system(f"mount -o remount,size=20m {disk}") == 0
        run("train", "--resume", disk / "run", ranks=2)
        run("train", "--out", tmp_path / "whole", *options, ranks=2)
        assert_same_run(disk / "run", tmp_path / "whole")
    finally:
        os.system(f"umount {disk}")
