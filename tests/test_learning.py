"""Whole runs on the real tasks."""

import json

import pytest
from helpers import finish, run, start
from small_arm import ARM

from her.tracking.metrics_reader import read_metrics

pytestmark = pytest.mark.slow


@pytest.mark.learns
@pytest.mark.parametrize(("ranks", "learners"), [(1, "all"), (2, "all"), (4, 2)])
def test_fetch_reach_reaches_1(ranks, learners, tmp_path):
    options = ["--env=FetchReach-v4", "--steps=1e4", "--stop-at-success=1", f"--learners={learners}"]
    run("train", *options, "--out", tmp_path, ranks=ranks)
    assert [row["success_rate"] for row in read_metrics(tmp_path)[-2:]] == [1, 1]


def held_success(env, mark, steps, every, out, ranks=2):
    """The lower of a default run's last two evaluations. It stops once both are at the mark."""
    options = [f"--env={env}", f"--stop-at-success={mark}", f"--steps={steps}", f"--eval-every={every}"]
    finish(start("train", *options, "--out", out, ranks=ranks), timeout=3600)
    return min(row["success_rate"] for row in read_metrics(out)[-2:])


@pytest.mark.learns
@pytest.mark.parametrize(
    ("env", "mark", "steps", "every"),
    [
        ("FetchPush-v4", 0.9, 25_000, 5_000),
        ("FetchPickAndPlace-v4", 0.9, 25_000, 5_000),
        ("FetchSlide-v4", 0.4, 200_000, 20_000),
        ("HandReach-v3", 0.55, 150_000, 15_000),
        ("HandManipulateBlockRotateZ-v1", 0.5, 200_000, 20_000),
        ("AntMaze_UMaze-v5", 0.2, 300_000, 25_000),
    ],
)
def test_the_default_learns(env, mark, steps, every, tmp_path):
    assert held_success(env, mark, steps, every, tmp_path) >= mark


@pytest.mark.learns
def test_a_drafted_stack_is_learnt(tmp_path):
    (tmp_path / "arm.xml").write_text(ARM)
    run("new", "stack", "--model", tmp_path / "arm.xml", "--out", tmp_path / "stack.toml")
    assert held_success(tmp_path / "stack.toml", 0.6, 150_000, 10_000, tmp_path / "run") >= 0.6


@pytest.mark.learns
def test_eight_ranks_learn_push_in_few_steps(tmp_path):
    assert held_success("FetchPush-v4", 0.9, 30_000, 5_000, tmp_path, ranks=8) >= 0.9


def test_bench_reports_every_measure():
    result = json.loads(run("bench", "--rounds=1", "--json").stdout)
    parts = [
        *result["simulator"].values(),
        result["update"],
        result["end_to_end"],
        result["sampling"],
        result["pixels"],
    ]
    assert len(parts) == 7
    assert all(rate > 0 for part in parts for rate in part.values())
    assert {"one_rank", "two_ranks", "bound"} <= result["end_to_end"].keys()
