"""The inputs that place the Hand's fingers against its object."""

import json

import gymnasium as gym
import mujoco
import numpy as np
import pytest
import torch
from helpers import TESTS, agent_for, continued, explored, train
from scipy.spatial.transform import Rotation

import her
from her.envs.task import Task
from her.formats.config_file import read_config
from her.goals.point import Reading
from her.inputs.contacts import Contacts
from her.user_code.portable import with_tensors

EGG = "HandManipulateEggRotate-v1"
FINGERS = "ff", "mf", "rf", "lf", "th"


def has_contacts(policy):
    return any(isinstance(item, Contacts) for item in policy.inputs.items)


def test_the_points_are_where_mujoco_puts_the_fingers():
    robot = Task(EGG).robot
    model, data = robot.env.model, robot.env.data
    angles = np.random.default_rng(0).uniform(*model.jnt_range[:24].T, (20, 24))
    places = robot.contacts().places(np, angles)
    for row, pose in enumerate(angles):
        data.qpos[:24] = pose
        mujoco.mj_kinematics(model, data)
        tips = [data.site(f"robot0:S_{name}tip").xpos for name in FINGERS]
        joints = [data.body(f"robot0:{name}distal").xpos for name in FINGERS]
        np.testing.assert_allclose(places[:, :, row], tips + joints, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "core", "radius"), [("Block", [0.025] * 3, 0), ("Pen", [0, 0, 0.1], 0.008), ("Egg", [0, 0, 0.01], 0.03)]
)
def test_each_objects_shape_is_read_from_its_model(name, core, radius):
    contacts = Task(f"HandManipulate{name}-v1").robot.contacts()
    assert [*contacts.core, contacts.radius] == pytest.approx([*core, radius], abs=1e-7)


@pytest.mark.parametrize("xp", [np, torch])
def test_points_beside_beyond_and_inside_a_rod(xp):
    places = np.array([[1.05, 1.025, 1], [0.885, 1, 1], [1, 1, 1.005], [1, 1, 1]])
    still = np.zeros((1, 4, 3, 4, 4))
    still[:, :, 0] = np.eye(4)
    rod = Contacts(np.c_[places, np.ones(4)][:, :, None], still, [[0] * 4], np.array([0, 0, 0.1]), 0.01)
    along_x = [1, 1, 1, *Rotation.from_euler("y", np.pi / 2).as_quat()[[3, 0, 1, 2]]]
    rod, *read = (with_tensors if xp is torch else list)([rod, np.zeros((1, 1)), np.array([along_x]), None])
    offsets, directions, nearness = rod.compute(xp, Reading(*read))
    np.testing.assert_allclose(offsets.reshape(4, 3), places - 1, atol=1e-6)
    np.testing.assert_allclose(directions.reshape(4, 3), [[0, 0.75, 0], [-0.5, 0, 0], [0] * 3, [0] * 3], atol=1e-5)
    np.testing.assert_allclose(nearness[0], np.exp([-1, -1 / 3, 0, 0]), atol=1e-5)


def test_a_saved_policy_places_the_fingers_by_itself(tmp_path):
    agent = agent_for(EGG)
    agent.cycle()
    agent.policy.save(tmp_path / "policy.safetensors")
    loaded, seen = her.load_policy(tmp_path / "policy.safetensors"), explored(agent)[0].observations
    assert has_contacts(loaded)
    np.testing.assert_array_equal(loaded.act(seen), agent.policy.act(seen))


def test_a_version_3_policy_with_contacts_acts_as_it_did():
    expected = json.loads((TESTS / "fixtures/policies-v3/pen.json").read_text())
    policy = her.load_policy(TESTS / "fixtures/policies-v3/pen.safetensors")
    np.testing.assert_allclose(policy.act(expected["observations"]), expected["actions"], atol=1e-4)


@pytest.mark.parametrize("contact_inputs", [True, False])
def test_a_run_takes_them_from_the_policy_that_it_starts_from(contact_inputs, tmp_path):
    _, second = continued(EGG, tmp_path, contact_inputs=contact_inputs)
    assert has_contacts(second.policy) == contact_inputs


@pytest.mark.parametrize("env", ["FetchPush-v4", "HandReach-v3"])
def test_they_are_refused_without_an_object_in_the_hand(env):
    with pytest.raises(her.InputError, match="lacks the observations of a HandManipulate task"):
        agent_for(env, contact_inputs=True)


@pytest.mark.parametrize("key", ["observation", "achieved_goal"])
def test_they_are_off_where_a_wrapper_changes_the_units(key, tmp_path, capsys):
    def scaled(env):
        keys = [key] if key == "observation" else [key, "desired_goal"]
        env = gym.wrappers.TransformObservation(
            env, lambda seen: seen | {name: seen[name] + 1 for name in keys}, env.observation_space
        )
        if key != "observation":
            env.compute_reward = lambda achieved, goal, info: env.unwrapped.compute_reward(achieved - 1, goal - 1, info)
        return env

    train(EGG, tmp_path, steps=100, episodes_per_cycle=1, eval_episodes=1, wrapper=scaled)
    assert read_config(tmp_path / "config.toml")["contact_inputs"] is False
    assert "contact_inputs" in capsys.readouterr().err
