"""Goals that hold an angle: finding it, turning it into a length, and the object's own frame."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import TESTS, agent_for, assert_same_run, explored, settings_for, train, train_until
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import her
from her.formats.config_file import read_config
from her.goals.angled import Angled
from her.goals.point import GOAL_KEYS
from her.policies.export import export

PROBED = {"steps": 2400, "updates_per_cycle": 1, "eval_episodes": 1, "eval_every": 10**6}
FRAMED = {"goal_angle": [2], "angle_radius": 0.2, "effector": [0, 1], "length_scale": 0.2, "frame_actions": [0, 1]}
FRAMED |= {"frame_hidden": [2, 3, 4, 5, 6], "past_readings": 2, "past_actions": 1, "near_distance": 0.1}


@pytest.mark.parametrize(
    ("task", "angle", "unit", "symmetry", "actions"),
    [
        ({}, [2], 1, 1, [0, 1]),
        ({"form": "degrees first", "symmetry": 2}, [0], np.pi / 180, 2, [0, 1]),
        ({"form": "clockwise", "wiring": [[0, 1], [1, 0]]}, [2], -1, 1, [1, 0]),
        ({"form": "sine first", "symmetry": 2}, [3, 2], None, 2, [0, 1]),
        ({"form": "quaternion first"}, [0, 1, 2, 3], None, 1, "off"),
        ({"wiring": [[1, 0], [0, 0.4]]}, [2], 1, 1, "off"),
    ],
)
def test_the_probe_finds_the_angle_the_size_and_the_frame(task, angle, unit, symmetry, actions, tmp_path):
    train("turners:Bar-v0", tmp_path, **PROBED, env_kwargs=task)
    found = read_config(tmp_path / "config.toml")
    assert [found[name] for name in ("goal_angle", "angle_symmetry", "frame_actions")] == [angle, symmetry, actions]
    assert unit is None or found["angle_unit"] == pytest.approx(unit)
    assert found["effector"] == [0, 1]
    assert 0.08 < found["angle_radius"] == found["length_scale"] < 0.28  # where the disc can touch the bar
    assert found["frame_hidden"] == ("off" if actions == "off" else list(range(2, 6 + len(angle))))


@pytest.mark.parametrize("env", ["pushers:Pusher-v0", "far:Cart-v0", "habits:IgnoresHeading-v0"])
def test_a_goal_without_an_angle_that_counts_gets_none(env, tmp_path):
    assert read_config(train(env, tmp_path, **PROBED | {"steps": 600}).out / "config.toml")["goal_angle"] == "off"


@pytest.mark.parametrize(("form", "angle"), [("radians", [2]), ("sine first", "off")])
def test_a_robots_own_angle_becomes_a_length_only_if_it_wraps_round(form, angle, tmp_path):
    train("turners:Driven-v0", tmp_path, **PROBED | {"steps": 300}, env_kwargs={"form": form})
    found = read_config(tmp_path / "config.toml")
    assert (found["goal_angle"], found["frame_actions"]) == (angle, "off")


def test_an_angle_counts_as_the_chord_that_the_rim_must_travel():
    degrees = Angled(3, angle=[0], unit=np.pi / 180, radius=2)
    starts, ends = np.array([[350.0, 1, 1], [0, 0, 0]]), np.array([[50.0, 1, 1], [180, 3, 0]])
    np.testing.assert_allclose(degrees.distance(starts, ends), [2, 5])
    assert Angled(3, (), [0], np.pi / 180, 2, 2).distance(starts, ends)[1] == pytest.approx(3)


@given(st.integers(0, 1000), st.sampled_from([[0, 1, 2, 3], [3, 0, 1, 2]]))
def test_a_quaternion_does_so_in_any_order_and_with_either_sign(seed, order):
    start = Rotation.random(1, seed)
    end = Rotation.from_rotvec([[0, np.pi / 3, 0]]) * start
    goals = (np.c_[sign * one.as_quat()[:, order], 0] for sign, one in ((1, start), (-1, end)))
    assert Angled(5, angle=[0, 1, 2, 3], radius=2).distance(*goals) == pytest.approx([2])


def moved(rows, turn, shift):
    """An episode's observations, with the whole scene turned and shifted."""
    rotation = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    state, achieved, desired = (rows[key].copy() for key in GOAL_KEYS)
    for pose in (state[:, 2:5], achieved, desired):
        pose[:] = np.c_[pose[:, :2] @ rotation + shift, (pose[:, 2] + turn) % (2 * np.pi)]
    state[:, :2], state[:, 5:7] = state[:, :2] @ rotation + shift, state[:, 5:7] @ rotation
    return dict(zip(GOAL_KEYS, (state, achieved, desired), strict=True)), rotation


@pytest.fixture(scope="module")
def framed():
    agent = agent_for("turners:Bar-v0", **FRAMED)
    for _ in range(2):
        agent.cycle()
    return agent, max(explored(agent), key=lambda one: np.ptp(one.observations["achieved_goal"][:, 0]))


@given(st.floats(-6, 6), st.floats(-3, 3))
def test_a_turned_and_shifted_scene_gives_the_turned_action(framed, turn, shift):
    agent, episode = framed
    other, rotation = moved(episode.observations, turn, shift)
    history = agent.policy.history
    actions = [
        agent.policy.actions(seen, history.of_episode(agent.policy.reading(seen), taken))
        for seen, taken in ((episode.observations, episode.actions), (other, episode.actions @ rotation))
    ]
    inside = np.linalg.norm(actions[0], axis=1) < 1  # the box clips the others
    assert inside.sum() > 10
    np.testing.assert_allclose(actions[1][inside], (actions[0] @ rotation)[inside], atol=2e-3)


def test_the_critic_learns_the_action_that_was_taken_in_the_objects_frame(framed):
    agent, _ = framed
    batches, layout, columns = agent.batches, agent.parts.layout, agent.columns
    samples = batches.hindsight.relabel(batches.store, batches.store.at(np.arange(1)), np.random.default_rng(0))
    samples.now[0, columns.action], samples.now[0, columns.achieved.start + 2] = torch.tensor([0, 0.5]), np.pi / 2
    row = torch.zeros(1, layout.width)
    batches._pack(row, samples, samples.reward, 1.0)
    assert row[0, layout.action].tolist() == pytest.approx([0.5, 0], abs=1e-6)


def test_the_saved_policy_and_its_export_act_alike(framed, tmp_path):
    agent, episode = framed
    agent.policy.save(tmp_path / "p.safetensors")
    policy = her.load_policy(tmp_path / "p.safetensors")
    export(policy, tmp_path / "p.onnx")
    session, memory = onnxruntime.InferenceSession(tmp_path / "p.onnx"), np.zeros((1, policy.memory_size), np.float32)
    for step in range(len(episode)):
        seen = {key: np.float32(rows[[step]]) for key, rows in episode.observations.items()}
        action, memory = session.run(None, seen | {"memory": memory})
        np.testing.assert_allclose(action, policy.choose(seen), atol=1e-4)


def test_a_run_resumes_exactly_and_warm_starts(tmp_path):
    options = {"steps": 720, "probe": False, "eval_episodes": 1} | FRAMED
    whole = train("turners:Bar-v0", tmp_path / "whole", **options)
    train_until(480, "turners:Bar-v0", tmp_path / "cut", **options)
    her.train(her.Config(resume=tmp_path / "cut"))
    assert_same_run(whole.out, tmp_path / "cut")
    again = train("turners:Bar-v0", tmp_path / "again", steps=60, probe=False, eval_episodes=1, init_from=whole.out)
    assert again.policy.inputs == whole.policy.inputs


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"goal_angle": [3]}, "1 or 2 or 4 different numbers below 3"),
        ({"frame_actions": [0, 2]}, "2 different numbers below 2"),
        ({"effector": "off"}, "frame needs a goal_angle in the plane, and the effector's columns"),
        ({"waypoints": True}, "its goals hold a rotation"),
    ],
)
def test_what_does_not_fit_is_refused(settings, message):
    with pytest.raises(her.InputError, match=message):
        agent_for("turners:Bar-v0", **FRAMED | settings)


def test_the_config_of_a_released_run_repeats_it_without_an_angle_or_a_limit_on_fines():
    stored = read_config(TESTS / "fixtures/runs-v3/late-push/config.toml")
    assert {stored[name] for name in ("goal_angle", "frame_actions", "lowest_reward")} == {"off"}
    assert settings_for(stored, None)[1].goal_angle is None


@pytest.mark.slow
@pytest.mark.learns
def test_a_bar_is_pushed_to_a_pose_with_no_settings(tmp_path):
    assert train("turners:Bar-v0", tmp_path, {}, steps=30_000, eval_every=10**6).success_rate >= 0.7


@pytest.mark.parametrize("name", ["own-frame", "chained-planners"])
def test_a_stored_run_of_version_4_acts_the_same_and_resumes(name, tmp_path):
    folder = shutil.copytree(TESTS / "fixtures/runs-v4" / name, tmp_path / "run")
    expected, policy = json.loads((folder / "expected.json").read_text()), her.load_policy(folder)
    np.testing.assert_allclose([policy.act(one) for one in expected["observations"]], expected["actions"], atol=1e-5)
    resumed = her.train(her.Config(env=expected["env"], resume=folder, steps=180))
    assert resumed.metrics[-1]["updates"] > expected["updates"]
