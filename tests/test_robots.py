"""Fetch and Hand: the upstream fixes, the batched simulator and the rewards used in relabelling."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import agent_for

import her
from her.agents.hindsight.aid import Setup
from her.aids.mirror import Mirror
from her.envs.batch import StockEnvs
from her.envs.rollout import play
from her.envs.source import Source
from her.envs.task import Task
from her.replay.rows import Columns
from her.robots import upstream
from her.robots.ids import robot_ids

FAMILIES = [
    "FetchReach-v4",
    "FetchPush-v4",
    "FetchSlideDense-v4",
    "FetchPickAndPlace-v4",
    "HandReach-v3",
    "HandManipulateBlockRotateZ-v1",
    "HandManipulateBlock_BooleanTouchSensorsDense-v1",
    "HandManipulateEgg_ContinuousTouchSensors-v1",
    "HandManipulatePenRotate-v1",
]
EVERY_ID = [env if env in FAMILIES else pytest.param(env, marks=pytest.mark.slow) for env in robot_ids()]


def test_the_ids_are_the_current_ones():
    assert set(FAMILIES) <= set(robot_ids())
    assert not {"FetchPush-v1", "HandReach-v0", "HandManipulatePen-v0"} & set(robot_ids())


def test_patches_do_nothing_once_their_faults_are_gone():
    from gymnasium_robotics.envs.shadow_dexterous_hand import MujocoManipulateEnv
    from gymnasium_robotics.utils import mujoco_utils

    upstream.load_robotics()
    before = mujoco_utils.mujoco, MujocoManipulateEnv._goal_distance
    assert not upstream.mend_joint_access()
    assert not upstream.mend_pen_distance()
    assert (mujoco_utils.mujoco, MujocoManipulateEnv._goal_distance) == before


def nearby(goals, spread, rng):
    """Goals at many distances from these, on both sides of every threshold."""
    others = goals + rng.normal(size=goals.shape) * np.geomspace(spread / 100, spread, len(goals))[:, None]
    if goals.shape[1] == 7:
        others[:, :3] = goals[:, :3] + (others - goals)[:, :3] / 5
        others[:, 3:] /= np.linalg.norm(others[:, 3:], axis=1, keepdims=True)
    return others


@pytest.mark.parametrize("count", [2, 3, 64])
@pytest.mark.parametrize("env_id", ["HandManipulatePenRotate-v1", "HandManipulatePen_BooleanTouchSensorsDense-v1"])
def test_batched_pen_rewards_equal_row_by_row_ones(env_id, count):
    env, rng = her.make_env(env_id).unwrapped, np.random.default_rng(0)
    achieved = nearby(np.zeros((count, 7)), 1, rng)
    goals = nearby(achieved, 0.3, rng)
    rows = [env.compute_reward(*pair, {}) for pair in zip(achieved, goals, strict=True)]
    np.testing.assert_allclose(env.compute_reward(achieved, goals, {}), rows, atol=1e-9)


def towards_the_object(seed):
    """Random actions; on Fetch they lean towards the object, so that it is hit and gripped."""
    rng = np.random.default_rng(seed)

    def choose(seen):
        observation = seen["observation"]
        actions = rng.uniform(-1, 1, (len(observation), 4 if observation.shape[1] <= 25 else 20))
        if observation.shape[1] == 25:
            actions[:, :3] += 20 * observation[:, 6:9]
        return actions.clip(-1, 1).astype(np.float32)

    return choose


@pytest.mark.parametrize("env_id", EVERY_ID)
def test_the_batched_simulator_matches_the_stock_one(env_id):
    task = Task(env_id)
    assert task.batched
    batched = task.envs
    play(batched, [7, 8], 5, towards_the_object(0))  # an earlier episode must leave no trace
    ours, stock = (
        play(envs, [1, 2], task.horizon, towards_the_object(1))
        for envs in (batched, StockEnvs(task.source.make, 2, task.observation_spec))
    )
    for mine, theirs in zip(ours, stock, strict=True):
        for key, expected in theirs.observations.items():
            np.testing.assert_allclose(mine.observations[key], expected, rtol=0, atol=1e-9)
        np.testing.assert_allclose(mine.rewards, theirs.rewards, rtol=0, atol=1e-12)
        np.testing.assert_array_equal(mine.success, theirs.success)
        assert len(mine) == task.horizon
    assert max(np.ptp(episode.observations["achieved_goal"], axis=0).max() for episode in stock) > 0.01


@pytest.mark.parametrize("env_id", EVERY_ID)
def test_a_cycle_trains_and_relabelled_rewards_are_the_tasks_own(env_id):
    agent, rng = agent_for(env_id, episodes_per_cycle=1, coast_distance="off"), np.random.default_rng(0)
    agent.cycle()
    assert agent.updates == 10
    assert np.isfinite(list(agent.losses.values())).all()

    env, batches, columns = agent.task.env.unwrapped, agent.batches, agent.columns

    def by_row(achieved, goals):
        return [env.compute_reward(a, g, {}) for a, g in zip(achieved.astype(float), goals.astype(float), strict=True)]

    steps = batches.hindsight.relabel(batches.store, batches.store.draw(200, rng), np.random.default_rng(1))
    achieved = steps.after[:, columns.achieved].numpy()
    np.testing.assert_allclose(steps.reward, by_row(achieved, steps.now[:, columns.desired].numpy()), atol=1e-5)

    goals = nearby(achieved, 0.3 if achieved.shape[1] == 7 else 0.05, rng).astype(np.float32)
    rewards, _ = agent.reward_function(torch.from_numpy(achieved), torch.from_numpy(goals), [])
    np.testing.assert_allclose(rewards, by_row(achieved, goals), atol=1e-6)
    assert len(rewards.unique()) > 1


def test_rewards_agree_within_a_float32_step_of_the_threshold():
    agent = agent_for("FetchReach-v4")
    achieved = np.float32(np.random.default_rng(0).uniform(0.4, 1.4, (500, 3)))
    goals = achieved + np.float32([0.03, 0.04, 0])
    rewards, _ = agent.reward_function(torch.from_numpy(achieved), torch.from_numpy(goals), [])
    expected = agent.task.env.unwrapped.compute_reward(achieved.astype(float), goals.astype(float), {})
    assert rewards.tolist() == expected.tolist()
    assert set(expected) == {-1, 0}


def test_the_mirror_image_of_an_episode_is_what_mirrored_actions_give():
    task = Task("FetchPickAndPlace-v4")
    columns, middle = Columns(25, 3, 4), task.env.unwrapped.initial_gripper_xpos

    def rows(side):
        env = task.source.make()
        env.reset(seed=0)
        # A block thrown with a spin, clear of the table: contacts would magnify the model's slight asymmetry.
        block = env.unwrapped.data.joint("object0:joint")
        block.qpos[:3] = middle[0], middle[1] + 0.4 * side, 2
        block.qvel = 0.3, 0.2 * side, 1, 1 * side, 2, 3 * side
        action = np.float32([0.5, 0.8 * side, 0.3, 1])
        seen = [env.step(action)[0] for _ in range(4)]
        goal = [1.3, middle[1] + 0.1 * side, 0.5]
        return torch.tensor(np.array([[*o["observation"], *o["achieved_goal"], *goal, *action, -1, 0] for o in seen]))

    left, right = rows(1), rows(-1)
    Mirror(Setup(None, task, None, columns, None, None, ())).reflect_(left)
    np.testing.assert_allclose(left, right, atol=2e-3)


def test_a_wrapped_or_changed_task_takes_the_stock_path(monkeypatch):
    assert not Task(Source("FetchReach-v4", {"reward_type": "dense"})).as_shipped
    assert not Task(lambda: gym.Wrapper(her.make_env("FetchReach-v4"))).as_shipped
    assert isinstance(Task("FetchReach-v4", stock=True).envs, StockEnvs)

    reach = type(her.make_env("FetchReach-v4").unwrapped)
    original = reach._set_action
    monkeypatch.setattr(reach, "_set_action", lambda self, action: original(self, action / 2))
    task = Task("FetchReach-v4")
    assert not task.as_shipped
    assert "stock path" in task.notes[0]


def test_a_patched_reward_is_the_one_used_in_relabelling(monkeypatch):
    reach = type(her.make_env("FetchReach-v4").unwrapped)
    monkeypatch.setattr(reach, "compute_reward", lambda self, a, g, info: (np.linalg.norm(a - g, axis=-1) < 0.05) * 3.0)
    rewards, _ = agent_for("FetchReach-v4").reward_function(torch.zeros(1, 3), torch.zeros(1, 3), [])
    assert rewards.tolist() == [3]


def test_a_patch_that_keeps_the_methods_name_and_acts_only_at_the_goal_is_used_too(monkeypatch):
    reach = type(her.make_env("FetchReach-v4").unwrapped)
    original = reach.compute_reward

    @functools.wraps(original)
    def with_bonus(self, achieved, goal, info):
        reward = original(self, achieved, goal, info)
        return reward + 3 * (reward == 0)

    monkeypatch.setattr(reach, "compute_reward", with_bonus)
    rewards, _ = agent_for("FetchReach-v4").reward_function(torch.zeros(1, 3), torch.zeros(1, 3), [])
    assert rewards.tolist() == [3]


def test_eval_uses_the_stock_environment(reach_run, monkeypatch):
    reach, steps = type(her.make_env("FetchReach-v4").unwrapped), []
    original = reach.step
    monkeypatch.setattr(reach, "step", lambda self, action: steps.append(1) or original(self, action))
    her.evaluate(reach_run.out, episodes=2)
    assert len(steps) >= 100
