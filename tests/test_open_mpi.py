"""What holds under the MPICH wheel holds under Debian's Open MPI."""

import shutil

import helpers
import pytest
from helpers import ROOT, assert_same_run, flags, run
from two_hosts import OPEN_MPI

from her.tracking.metrics_reader import read_metrics

LAUNCHER = "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("mpirun.openmpi"), reason="needs openmpi-bin")]


def test_the_mpi_tests_pass_signals_included():
    environ = OPEN_MPI | {"HER_TEST_MPIRUN": LAUNCHER}
    files = ["tests/test_mpi.py", "tests/test_faults.py"]
    chosen = ["-m", "", "-k", "not (kills_at_random and 20) and not launchers_say"]
    job = helpers.start("-q", *files, *chosen, program=("-m", "pytest"), cwd=ROOT, env=environ)
    assert " passed" in helpers.finish(job, timeout=3000).stdout


@pytest.mark.learns
@pytest.mark.parametrize("learners", ["all", "1"])
@pytest.mark.parametrize("library", ["mpich", "openmpi"])
def test_four_ranks_learn_reach_and_resume_exactly(library, learners, tmp_path, monkeypatch):
    if library == "openmpi":
        monkeypatch.setattr(helpers, "MPIRUN", LAUNCHER)
    job = {"ranks": 4, "env": OPEN_MPI if library == "openmpi" else {}}
    options = flags({}, env="FetchReach-v4", learners=learners, eval_every=2400, eval_episodes=20, device="cpu")
    run("train", *options, "--out", tmp_path / "whole", "--steps=4800", **job)
    run("train", *options, "--out", tmp_path / "halves", "--steps=2400", **job)
    run("train", "--resume", tmp_path / "halves", "--steps=4800", **job)
    assert_same_run(tmp_path / "whole", tmp_path / "halves")
    assert read_metrics(tmp_path / "whole")[-1]["success_rate"] >= 0.9
