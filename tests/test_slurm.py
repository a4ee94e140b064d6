"""launch/slurm.sh and sweeps under a real Slurm, which local-slurm.sh starts."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import ROOT, TESTS, assert_same_run, flags, run, saved_state

from her.reports.runs import find_runs

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("slurmctld"), reason="needs root, slurm-wlm and munge"),
]

OPTIONS = flags(env="toys:Point-v0", steps=9600, eval_every=960)


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    try:
        subprocess.run([TESTS / "local-slurm.sh", "start", folder], check=True)
        yield {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": path, "PYTHONPATH": str(TESTS)}
    finally:
        subprocess.run([TESTS / "local-slurm.sh", "stop", folder])


def ask(slurm, *command):
    words = list(map(str, command))
    return subprocess.run(words, env=os.environ | slurm, text=True, capture_output=True, check=True).stdout.strip()


def wait(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_a_job_checkpoints_on_scancel_and_before_its_limit_and_ends_like_an_uninterrupted_run(slurm, tmp_path):
    out, log = tmp_path / "run", tmp_path / "log"

    def submit():
        options = ["--parsable", "--ntasks=2", "--time=60", f"--output={log}"]
        return ask(slurm, "sbatch", *options, ROOT / "launch/slurm.sh", out, *OPTIONS)

    job = submit()
    wait((out / "checkpoint").exists)
    ask(slurm, "scancel", job)
    wait(lambda: not ask(slurm, "squeue", "--noheader"))
    assert "Stopped by SIGTERM" in log.read_text()
    assert 960 <= saved_state(out)["steps"] < 9600

    job = submit()
    wait(lambda: "Resuming" in log.read_text())
    ask(slurm, "scancel", "--batch", "--signal=USR1", job)  # what --signal=B:USR1 sends before the limit
    wait(lambda: "Restarts=1" in ask(slurm, "scontrol", "show", "job", job))
    wait(lambda: "PENDING" in ask(slurm, "squeue", "--noheader", "--format=%T"))
    assert "Stopped by SIGUSR1" in log.read_text()
    wait(lambda: not ask(slurm, "squeue", "--noheader"))
    assert log.read_text().count("Resuming") == 2
    run("train", "--out", tmp_path / "whole", *OPTIONS, ranks=2)
    assert_same_run(tmp_path / "whole", out)


def test_the_time_limit_itself_brings_a_checkpoint_and_a_requeue(slurm, tmp_path):
    out, log = tmp_path / "run", tmp_path / "log"
    options = ["--parsable", "--ntasks=2", "--time=60", f"--output={log}"]
    job = ask(slurm, "sbatch", *options, ROOT / "launch/slurm.sh", out, *OPTIONS, "--steps=1e9")
    wait((out / "checkpoint").exists)
    ask(slurm, "scontrol", "update", f"jobid={job}", "timelimit=2")  # the warning is now due
    wait(lambda: "Restarts=1" in ask(slurm, "scontrol", "show", "job", job))
    ask(slurm, "scancel", job)
    assert "Stopped by SIGUSR1" in log.read_text()


def test_a_sweep_goes_as_an_array(slurm, tmp_path):
    options = [*flags(env="toys:Point-v0", steps=96), "--seeds", "1", "2", "--out", tmp_path, "--slurm"]
    assert "Submitted 2 of 2" in run("sweep", *options, env=slurm).stderr
    wait(lambda: not ask(slurm, "squeue", "--noheader"))
    assert [found.finished for found in find_runs([tmp_path])] == [True, True]
