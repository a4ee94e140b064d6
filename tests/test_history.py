"""A policy's memory of its recent actions and readings."""

import json
import shutil

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import TESTS, agent_for, aid_of, assert_same_run, explored, train, train_until
from hypothesis import given
from hypothesis import strategies as st

import her
from her.aids.mirror import Mirror
from her.inputs.history import History
from her.policies.episodes import after_jumps
from her.policies.export import export

LATE = {"env_kwargs": {"delay": 2, "noise": 0.005}}
QUICK = {"hidden_size": 64, "hidden_layers": 2, "eval_every": 10**6, "eval_episodes": 50, "device": "cpu"}


@pytest.fixture(scope="module")
def late_run(tmp_path_factory):
    return train("habits:NoVelocity-v0", tmp_path_factory.mktemp("late") / "run", QUICK, steps=4000, **LATE)


def test_an_episodes_history_by_hand():
    history = History(past_readings=2, past_actions=1, reading_size=1, action_size=1)
    rows = history.of_episode(np.array([[1.0], [3], [7], [8]]), np.array([[0.5], [-1], [0.25]]))
    assert rows.tolist() == [[0, 0, 0], [2, 0, 0.5], [4, 2, -1], [1, 4, 0.25]]


@given(st.integers(0, 3), st.integers(0, 4), st.integers(1, 7), st.integers(0, 99))
def test_acting_remembers_what_replay_stores(past_readings, past_actions, steps, seed):
    history = History(past_readings, past_actions, 3, 2)
    readings, actions = np.split(np.random.default_rng(seed).random((steps, 5), np.float32), [3], 1)
    memory = np.zeros((1, history.memory_size), np.float32)
    for step, stored in enumerate(history.of_episode(readings, actions[:-1])):
        recalled = history.recall(memory, readings[[step]])
        np.testing.assert_array_equal(recalled[0], stored)
        memory = history.remember(recalled, readings[[step]], actions[[step]])


def test_exploring_sees_the_history_that_is_stored(monkeypatch):
    agent = agent_for("habits:Falls-v0", past_actions=2, past_readings=1, random_actions=0.9, episodes_per_cycle=20)
    seen = []
    inputs = type(agent.policy).normalised
    monkeypatch.setattr(type(agent.policy), "normalised", lambda *given: seen.extend(given[2]) or inputs(*given))
    episodes = explored(agent)
    columns = agent.columns
    stored = np.concatenate([columns.pack(one).rows[:-1, columns.history] for one in episodes])
    assert len(set(map(len, episodes))) > 1
    assert sorted(map(tuple, seen)) == sorted(map(tuple, stored))


@pytest.mark.learns
def test_a_late_noisy_task_without_velocities_is_learnt_with_no_settings(late_run):
    assert (late_run.policy.history.past_actions, late_run.policy.history.past_readings) == (2, 1)
    assert late_run.success_rate >= 0.9
    assert her.evaluate(late_run.out, episodes=30)["success_rate"] >= 0.9


def episodes_of(policy, seeds):
    """Observations [steps, episodes, ...] and actions, played one episode at a time."""
    env = gym.make("habits:NoVelocity-v0", **LATE["env_kwargs"])
    seen, actions = [], []
    for seed in seeds:
        policy.reset()
        observation = env.reset(seed=seed)[0]
        for _ in range(6):
            seen.append(observation)
            actions.append(policy.act(observation))
            observation = env.step(actions[-1])[0]
    stacked = {key: np.float32([one[key] for one in seen]).reshape(len(seeds), 6, -1) for key in seen[0]}
    steps = [{key: rows[:, step] for key, rows in stacked.items()} for step in range(6)]
    return steps, np.reshape(actions, (len(seeds), 6, -1)).swapaxes(0, 1)


def test_each_row_of_a_batch_has_its_own_memory_until_it_is_reset(late_run):
    policy = her.load_policy(late_run.out)
    steps, expected = episodes_of(policy, range(3))
    policy.reset()
    np.testing.assert_allclose([policy.act(step) for step in steps], expected, atol=1e-4)
    with pytest.raises(her.InputError, match=r"last steps of 3 episode.*given 1.*policy.reset"):
        policy.act({key: rows[0] for key, rows in steps[0].items()})


@pytest.mark.parametrize(
    ("rows", "cleared"),
    [((0, 2), [0, 2]), ([True, False, False], [0]), (np.arange(2), [0, 1]), (1, [1]), (slice(1, 3), [1, 2]), ([], [])],
)
def test_reset_clears_just_the_rows_that_it_is_given(rows, cleared, late_run):
    policy = her.load_policy(late_run.out)
    steps, expected = episodes_of(policy, range(3))
    policy.reset()
    fresh = policy.act(steps[5])
    policy.reset()
    for step in steps[:5]:
        policy.act(step)
    policy.reset(rows)
    wanted = [(fresh if row in cleared else expected[5])[row] for row in range(3)]
    np.testing.assert_allclose(policy.act(steps[5]), wanted, atol=1e-4)
    assert np.abs(fresh - expected[5]).max(1).min() > 1e-3


@pytest.mark.parametrize("rows", [[1, 0, 0], np.array([0, 1, 1]), [0, 0, 0], [True, False], [3], [0.0], "all"])
def test_a_mask_of_whole_numbers_or_a_row_that_is_not_there_is_refused(rows, late_run):
    policy = her.load_policy(late_run.out)
    steps, expected = episodes_of(policy, range(3))
    policy.reset()
    policy.act(steps[0])
    with pytest.raises(her.InputError, match=r"np\.asarray\(mask, bool\)"):
        policy.reset(rows)
    np.testing.assert_allclose(policy.act(steps[1]), expected[1], atol=1e-4)


@pytest.mark.parametrize(
    ("fixture", "env", "given"),
    [
        (None, "far:Pucks-v0", {"goal_parts": 2, "effector": [0, 1], "past_actions": 1, "length_scale": 0.2}),
        ("stages", "far:Pucks-v0", {}),
        ("late-push", "pushers:LateDense-v0", {}),
    ],
)
def test_a_forgotten_reset_makes_no_difference(fixture, env, given, tmp_path):
    if not fixture:
        train(env, tmp_path, steps=600, probe=False, eval_episodes=1, **given)
    forgetful, careful = (her.load_policy(TESTS / "fixtures/runs-v3" / fixture if fixture else tmp_path) for _ in "ab")
    task = her.make_env(env)
    for seed in range(10):
        seen = task.reset(seed=seed)[0]
        careful.reset()
        for _ in range(20):
            action = forgetful.act(seen)
            np.testing.assert_array_equal(action, careful.choose({key: rows[None] for key, rows in seen.items()})[0])
            np.testing.assert_array_equal(forgetful.memory["row"], careful.memory["row"])
            seen = task.step(action)[0]


def test_a_jump_is_a_step_beyond_those_of_training_or_a_new_goal_with_the_largest_step_yet():
    def jumps(readings, trained=None):
        track, found = np.zeros((1, 7)), []
        for number, reading in enumerate(readings):
            jumped, track = after_jumps(np.array([reading], float), track, trained and np.array(trained), goal=1)
            found += [number] * int(jumped[0])
        return found

    walk = [[0.1 * step, 0, 5] for step in range(5)]
    assert jumps([*walk, [0, 0, 5]], trained=[0.2, 0, 0]) == [5]
    assert jumps([*walk, [0.2, 0.1, 5]], trained=[0.2, 0, 0]) == []  # noise on a column that never moved
    assert jumps([*walk, [0, 0, 5]]) == []
    assert jumps([*walk, [0, 0, 6]]) == [5]
    assert jumps([*walk, [0.5, 0, 6]]) == []  # the task sets another goal
    noisy = np.random.default_rng(0).normal(size=(500, 3))
    assert jumps(noisy) == jumps(noisy, trained=[5, 5, 5]) == []


def test_an_export_hands_its_memory_back(late_run, tmp_path):
    policy = her.load_policy(late_run.out)
    export(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    (width,) = [one.shape[1] for one in session.get_inputs() if one.name == "memory"]
    memory = np.zeros((3, width), np.float32)
    for step, expected in zip(*episodes_of(policy, range(3)), strict=True):
        action, memory = session.run(["action", "next_memory"], step | {"memory": memory})
        np.testing.assert_allclose(action, expected, atol=1e-4)


def test_a_run_with_memory_resumes_exactly_and_warm_starts(tmp_path):
    train("habits:Glider-v0", tmp_path / "whole", steps=1000, **LATE)
    train_until(480, "habits:Glider-v0", tmp_path / "cut", steps=1000, **LATE)
    her.train(her.Config(resume=tmp_path / "cut", steps=1000))
    assert_same_run(tmp_path / "whole", tmp_path / "cut", metrics=False)
    again = train("habits:Glider-v0", tmp_path / "again", steps=200, init_from=tmp_path / "whole")
    assert again.policy.history.past_actions == 2


def test_a_teacher_with_memory_advises_what_its_policy_does():
    agent = agent_for("habits:Glider-v0", past_actions=2, past_readings=1, noise=0, random_actions=0, average_share=0)
    agent.cycle()
    episode = explored(agent)[0]
    features = agent.task.observation_spec.features(episode.observations)
    np.testing.assert_allclose(agent.actions_and_values(features[:-1], episode.actions)[0], episode.actions, atol=1e-4)


def test_the_mirror_image_of_a_history_is_the_history_of_the_mirror_image():
    agent = agent_for("FetchPickAndPlace-v4", past_actions=2, past_readings=2, episodes_per_cycle=1)
    columns = agent.columns
    rows = torch.from_numpy(columns.pack(explored(agent)[0]).rows)
    aid_of(agent, Mirror).reflect_(rows)
    expected = agent.policy.history.of_episode(rows[:, : columns.achieved.stop], rows[:-1, columns.action])
    np.testing.assert_allclose(rows[:, columns.history], expected, atol=1e-6)


def test_a_stored_run_of_version_3_acts_the_same_and_resumes(tmp_path):
    folder = shutil.copytree(TESTS / "fixtures/runs-v3/late-push", tmp_path / "run")
    expected = json.loads((folder / "expected.json").read_text())
    policy = her.load_policy(folder)
    np.testing.assert_allclose([policy.act(one) for one in expected["observations"]], expected["actions"], atol=1e-5)
    resumed = her.train(her.Config(env="pushers:LateDense-v0", resume=folder, steps=expected["steps"] + 60))
    assert resumed.metrics[-1]["updates"] > expected["updates"]
