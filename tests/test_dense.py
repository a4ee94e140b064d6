"""Dense rewards, of any shape."""

from dataclasses import replace

import gymnasium as gym
import habits
import numpy as np
import pytest
from helpers import agent_for, aid_of, explored, train

import her
from her.agents.hindsight.measured import _reward_units
from her.aids.goal_bonus import GoalBonus
from her.calibrate.scale import RewardShape, reward_shape
from her.envs.rollout import Episode
from her.envs.task import Task

QUICK = {"hidden_size": 64, "hidden_layers": 2, "eval_every": 10**6, "eval_episodes": 50, "device": "cpu"}


@pytest.mark.parametrize(
    ("shape", "scale", "shift"),
    [
        (RewardShape(0, -1, 0), 1, 0),
        (RewardShape(1, 0, 0), 1, 0),
        (RewardShape(10, 9, 0), 1, 9),
        (RewardShape(9, -1, 0), 1, 0),
        (RewardShape(0, -1000, 0), 0.01, 0),
        (RewardShape(0, -0.2, 1), 5, 0),
        (RewardShape(500, 480, 1), 0.05, 500),
    ],
)
def test_rewards_are_brought_to_one_size(shape, scale, shift):
    assert _reward_units(shape) == {"reward_scale": scale, "reward_shift": shift}


@pytest.mark.parametrize(("shape", "flatness"), [("distance", 0), ("bell", 0), ("squared", 0.9)])
def test_a_reward_that_is_level_around_its_goal_is_told_apart(shape, flatness):
    task = Task(lambda: gym.make("habits:Graded-v0", shape=shape))
    assert reward_shape(task, task.random_episodes(5, 2)).flatness == flatness


def test_only_samples_in_its_mode_get_the_bonus():
    settings = {"bonus_share": 0.25, "length_scale": 0.4, "reward_scale": 2, "min_std": 1, "normalised_clip": 99}
    agent = agent_for("toys:Dense-v0", **settings)
    agent.cycle()
    layout, batches = agent.parts.layout, agent.batches
    batch = batches.sample(40, np.random.default_rng(0)).flatten(0, 1)
    mean, std = batches.normaliser.mean_and_std()
    distance = (batch[:, layout.next_inputs][:, :-1] * std + mean)[:, -2:].norm(dim=1)
    mode = batch[:, layout.inputs][:, -1]
    assert mode.mean().item() == pytest.approx(0.25, abs=0.03)
    assert (batch[:, layout.next_inputs][:, -1] == mode).all()
    np.testing.assert_allclose(batch[:, layout.reward][:, 0], -6 * distance - mode * (distance > 0.2), atol=1e-4)


def test_an_exploring_episode_keeps_the_mode_that_its_return_is_counted_for():
    agent = agent_for("toys:Dense-v0", bonus_share=0.5, noise=0, random_actions=0, episodes_per_cycle=40)
    episodes = explored(agent)
    modes = [aid_of(agent, GoalBonus).mode(episode.seed) for episode in episodes]
    assert 10 < sum(modes) < 30
    for episode, mode in zip(episodes, modes, strict=True):
        own, other = (replace(agent.policy, mode=one).act(episode.observations)[:-1] for one in (mode, 1 - mode))
        assert np.abs(own - episode.actions).max() < 1e-6 < np.abs(other - episode.actions).max()


@pytest.mark.parametrize(("gain", "mode"), [(-1, 1), (0.1, 1), (1, 0)])
def test_the_bonus_is_dropped_when_it_clearly_costs_the_tasks_own_reward(gain, mode):
    bonus = aid_of(agent_for("toys:Dense-v0", bonus_share=0.5), GoalBonus)
    # Returns scatter by 1, so with 100 episodes in each mode the difference has a standard error of 0.14.
    returns = {seed: (-1) ** seed + gain * (1 - bonus.mode(seed)) for seed in range(200)}
    bonus.observe([Episode(seed, {}, None, np.array([one]), None, False, []) for seed, one in returns.items()])
    assert bonus.better_mode() == mode


@pytest.mark.learns
@pytest.mark.parametrize(
    "shape", ["offset", *(pytest.param(one, marks=pytest.mark.slow) for one in ("squared", "bell"))]
)
def test_any_shape_is_learnt(shape, tmp_path):
    assert train("habits:Graded-v0", tmp_path, QUICK, steps=1600, env_kwargs={"shape": shape}).success_rate >= 0.9


@pytest.mark.learns
@pytest.mark.slow
def test_a_dense_push_is_learnt(tmp_path):
    assert train("pushers:DensePusher-v0", tmp_path, QUICK, steps=25_000, hidden_layers=3).success_rate >= 0.7


@pytest.mark.slow
def test_the_policy_follows_the_users_reward_even_away_from_the_goal(tmp_path):
    """The reward is best 0.5 short of the goal, and the bonus outweighs that."""

    class KeepsAway(habits.Glider):
        def compute_reward(self, achieved, goal, info):
            return -np.abs(np.linalg.norm(achieved - goal, axis=-1) - 0.5)

    def make():
        return gym.wrappers.TimeLimit(KeepsAway(), 25)

    run = train(make, tmp_path, QUICK, steps=8000, bonus_share=0.7, reward_scale=1, reward_shift=0)
    played = (her.evaluate(replace(run.policy, mode=mode), make, episodes=30) for mode in (run.policy.mode, 1))
    kept, dropped = (np.median([one["final_distance"] for one in own["per_episode"]]) for own in played)
    assert (kept, dropped) == (pytest.approx(0.5, abs=0.1), pytest.approx(0, abs=0.2))
