"""A run's evaluations, and the policy that they choose."""

import dataclasses
import shutil

import pytest
from helpers import train

import her


@pytest.mark.learns
def test_a_poor_policy_is_evaluated_on_every_episode_too(tmp_path):
    run = train("toys:Point-v0", tmp_path, steps=96, eval_every=48, eval_episodes="auto", probe=False)
    assert run.metrics[0]["success_rate"] < 0.5
    assert [row["episodes"] for row in run.metrics] == [100, 100]


@pytest.mark.learns
def test_a_lucky_score_from_few_episodes_does_not_compete_with_one_from_many(point_run, tmp_path):
    folder = shutil.copytree(point_run.out, tmp_path / "run")
    best = her.load_policy(folder)
    dataclasses.replace(best, origin=best.origin | {"score": [1, 0]}).save(folder / "policy.safetensors")
    last = her.train(her.Config(resume=folder, steps=1000, eval_episodes=50)).metrics[-1]
    origin = her.load_policy(folder).origin
    assert [last["success_rate"], last["mean_return"]] <= origin["score"] < [1, 0]
    assert origin["score_episodes"] == 50
