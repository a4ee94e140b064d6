"""Whole runs on the real tasks."""

import json

import pytest
from helpers import run

from her.tracking.metrics_reader import read_metrics

pytestmark = pytest.mark.slow


@pytest.mark.learns
@pytest.mark.parametrize(("ranks", "learners"), [(1, "all"), (2, "all"), (4, 2)])
def test_fetch_reach_reaches_1(ranks, learners, tmp_path):
    options = ["--env=FetchReach-v4", "--steps=1e4", "--stop-at-success=1", f"--learners={learners}"]
    run("train", *options, "--out", tmp_path, ranks=ranks)
    assert [row["success_rate"] for row in read_metrics(tmp_path)[-2:]] == [1, 1]


@pytest.mark.learns
def test_the_default_learns_fetch_push(tmp_path):
    run("train", "--env=FetchPush-v4", "--stop-at-success=0.9", "--out", tmp_path, ranks=2)
    assert min(row["success_rate"] for row in read_metrics(tmp_path)[-2:]) >= 0.9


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
