"""Real mpirun jobs that go well. HER_TEST_MPIRUN names another launcher."""

import json
import os
import shutil

import pytest
from helpers import LEARNS, TESTS, flags, run, saved_episodes

import her
from her.engine.ranks import launched_rank, launched_size
from her.tracking.metrics_reader import read_metrics

PLAIN = [
    "means_of_any_size_and_type_are_exact_and_alike",
    "update_equals_one_ranks_on_the_joined_batch",
    "state_stays_identical_while_experience_differs",
    "same_seed_same_run_and_exact_resume",
    "only_rank_0_touches_the_folder",
    "buffers_are_averaged",
    "drifting_weights_are_brought_back",
    "other_algorithms_stay_identical_and_resume_exactly",
]
SPLIT = [
    "split_lags_by_one_cycle_and_keeps_rank_order",
    "split_resumes_exactly",
    "off_policy_baselines_take_separate_learners",
]
FAILING = ["a_nan_in_one_ranks_relabelling_stops_dqn_on_all", "an_error_reaches_ranks_that_wait_in_any_collective"]


@pytest.mark.parametrize(
    ("ranks", "checks"),
    [
        (2, PLAIN + FAILING + SPLIT),
        pytest.param(3, PLAIN[:3] + FAILING + SPLIT, marks=pytest.mark.slow),
        pytest.param(4, SPLIT[:2], marks=pytest.mark.slow),
    ],
)
def test_on_every_rank(ranks, checks, tmp_path):
    said = run(tmp_path, *checks, ranks=ranks, program=[TESTS / "on_ranks.py"]).stderr
    assert [line.removeprefix("passed ") for line in said.splitlines() if line.startswith("passed ")] == checks


@pytest.mark.learns
def test_two_ranks_learn_with_one_voice_and_evaluate_like_one(tmp_path):
    job = run("train", "--env=toys:Point-v0", "--out", tmp_path, *flags(LEARNS, steps=8000), ranks=2)
    assert job.stdout == ""
    assert (job.stderr.count("Training ddpg-her"), job.stderr.count("Done:")) == (1, 1)
    result = json.loads(run("eval", tmp_path, "--episodes=25", "--json", ranks=2).stdout)
    assert result["success_rate"] >= 0.9
    assert result == her.evaluate(tmp_path, episodes=25)


def test_another_rank_count_keeps_the_replay(tmp_path):
    # Each rank's replay is full, so one rank must take more than replay_size.
    run("train", "--env=toys:Point-v0", "--out", tmp_path, *flags(steps=480, replay_size=240), ranks=2)
    before = saved_episodes(tmp_path)
    assert len(before) == 40
    her.train(her.Config(resume=tmp_path, steps=481))
    middle = saved_episodes(tmp_path)
    assert (len(middle), len(set(middle) & set(before))) == (40, 39)  # a new one pushed the oldest out

    one_core = {"preexec_fn": lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})}
    job = run("train", "--resume", tmp_path, "--steps=600", ranks=3, **one_core)
    assert "warning: 3 ranks share" in job.stderr
    after = saved_episodes(tmp_path)
    assert len(after) == 49
    assert set(middle) < set(after)
    assert [row["ranks"] for row in read_metrics(tmp_path)] == [2, 1, 3]


def test_bad_input_is_reported_once_with_status_2(tmp_path):
    job = run("train", "--env=FetchPush-v1", "--out", tmp_path / "run", ranks=2, status=2)
    assert job.stderr.count("Use FetchPush-v4") == 1
    assert "Traceback" not in job.stderr


def test_a_launcher_that_mpi_does_not_know_is_an_error_before_anything_is_written(tmp_path):
    environ = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"}
    job = run("train", "--env=toys:Point-v0", "--out", tmp_path / "run", env=environ, status=2)
    assert "the launcher and the MPI library don't match" in job.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(not shutil.which("mpirun.openmpi") or "HER_TEST_MPIRUN" in os.environ, reason="needs both MPIs")
@pytest.mark.slow
def test_open_mpis_launcher_with_mpichs_library_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr("helpers.MPIRUN", "mpirun.openmpi --allow-run-as-root --oversubscribe")
    job = run("train", "--env=toys:Point-v0", "--out", tmp_path / "run", ranks=2, status=2)
    assert "Open MPI's mpirun started this job, but Python loads MPICH" in job.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.learns
def test_one_process_in_a_slurm_allocation_learns_without_any_mpi(tmp_path):
    script = "import sys; sys.modules['mpi4py'] = None; from her.cli import main; sys.exit(main())"
    environ = {"SLURM_JOB_ID": "1", "SLURM_NTASKS": "8", "SLURM_PROCID": "0"}
    run("train", "--env=toys:Point-v0", "--out", tmp_path, *flags(LEARNS), program=("-c", script), env=environ)
    assert read_metrics(tmp_path)[-1]["success_rate"] >= 0.9


@pytest.mark.parametrize(
    ("environ", "size", "rank"),
    [
        ({}, None, 0),
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, None, 0),
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "3"}, 4, 3),
        ({"PMI_SIZE": "1", "PMI_RANK": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "3"}, 1, 0),
        ({"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "1"}, 2, 1),
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "SLURM_PTY_PORT": "1"}, None, 0),
        ({"PMIX_RANK": "0", "SLURM_PTY_PORT": "1", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}, None, 0),
        ({"PMIX_RANK": "5"}, 0, 5),
    ],
)
def test_what_launchers_say(environ, size, rank):
    assert (launched_size(environ), launched_rank(environ)) == (size, rank)
