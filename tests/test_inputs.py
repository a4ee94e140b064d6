"""What the networks are shown, and the Hand's aids."""

import itertools
import typing

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import TESTS, agent_for, continued, inputs_for, settings_for, train
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import her
from her.aids.shown import GoalInput
from her.formats.config_file import read_config
from her.goals.point import Reading
from her.goals.rotations import rotation_between, swing_between
from her.inputs.state import SymmetricObservation
from her.robots.ids import robot_in

SPIN, ORIENTATION = slice(51, 54), slice(57, 61)
EGG = "HandManipulateEggRotate-v1"
CUBE = Rotation.create_group("O")
FLIPS = [Rotation.from_euler("XZ", [flip, roll]) for flip in (0, np.pi) for roll in (0, 0.3, 4)]


def computed(recipe, *parts, xp=np, acting=False):
    values = recipe.compute(xp, Reading(*parts, acting=acting))
    assert values.shape[1] == len(recipe.units)
    return values


@pytest.mark.parametrize(("xp", "array"), [(np, np.array), (torch, torch.tensor)])
def test_inputs_are_clipped_before_and_after_normalising(xp, array):
    recipe = inputs_for(2, 1, observation_clip=200)
    features = computed(recipe, array([[1000.0, -30]]), array([[1.0]]), array([[4.0]]), xp=xp)
    assert features.tolist() == [[200, -30, 4, 3]]
    normalised = recipe.normalise_(xp, features, array([0.0, 0, 2, 0]), array([100.0, 1, 4, 1]))
    assert normalised.tolist() == [[2, -5, 0.5, 3]]


def test_a_relative_goal_replaces_the_goal():
    recipe = inputs_for(1, 2, goal_input="relative")
    assert computed(recipe, np.array([[7.0]]), np.array([[1.0, 2]]), np.array([[4.0, 0]])).tolist() == [[7, 3, -2]]


@pytest.mark.parametrize(("angle", "acted_on"), [(0, 0), (0.7, 0.7), (2, 1), (-2, -1), (5, 1)])
def test_a_policy_acts_on_a_limited_turn_and_learns_from_the_whole(angle, acted_on):
    def turn(angle):
        return [np.cos(angle / 2), 0, 0.6 * np.sin(angle / 2), 0.8 * np.sin(angle / 2)]

    # The tasks tell q from -q, so 5 radians are not the same as -1.28.
    recipe = inputs_for(1, 7, goal_input="rotation", max_turn=1)
    parts = np.array([[7.0]]), np.array([[1, 2, 3, *turn(0.4)]]), np.array([[4, 5, 6, *turn(0.4 + angle)]])
    np.testing.assert_allclose(computed(recipe, *parts), [[7, *turn(angle)]], atol=1e-7)
    np.testing.assert_allclose(computed(recipe, *parts, acting=True), [[7, *turn(acted_on)]], atol=1e-7)


def test_rotation_between_agrees_with_mujoco():
    import mujoco

    start, end = np.random.default_rng(0).normal(size=(2, 5, 4))
    turned = np.zeros((5, 4))
    for out, turn, first in zip(turned, rotation_between(np, start, end), start, strict=True):
        mujoco.mju_mulQuat(out, turn, first / (first @ first))
    np.testing.assert_allclose(turned, end)


@pytest.mark.parametrize("goal_input", typing.get_args(GoalInput))
def test_every_recipe_has_its_width_and_is_the_same_in_torch(goal_input):
    parts = [np.random.default_rng(size).normal(size=(3, size)) for size in (65, 7)] + [np.ones((3, 7))]
    for more in itertools.product([None, "cube", "rod"], [None, 0.1], [None, 0.2]):
        given = dict(zip(("symmetry", "near_distance", "near_turn"), more, strict=True))
        recipe = inputs_for(65, 7, goal_input=goal_input, max_turn=1, **given)
        features = computed(recipe, *parts, acting=True)
        np.testing.assert_allclose(
            computed(recipe, *map(torch.tensor, parts), xp=torch, acting=True), features, atol=1e-9
        )


def test_an_offset_is_magnified_near_the_goal():
    recipe = inputs_for(0, 2, goal_input="relative", near_distance=12)
    features = computed(recipe, np.zeros((2, 0)), np.ones((2, 2)), np.array([[4.0, -3], [1, 1]]))
    np.testing.assert_allclose(features, [[3, -4, 3 / 13, -4 / 13, 12 / 13], [0, 0, 0, 0, 1]])


def test_a_turn_is_magnified_near_the_goal_and_not_a_whole_turn_away():
    recipe = inputs_for(0, 7, goal_input="rotation", near_turn=3)
    pose = np.array([[0, 0, 0, 1.0, 0, 0, 0]] * 2)
    features = computed(recipe, np.zeros((2, 0)), pose, pose * [[1], [-1]])
    np.testing.assert_allclose(features[:, 4:], [[0, 0, 0, 0, 1], [-0.8, 0, 0, 0, 0.6]])


def shown(symmetry, orientation, spin, turn):
    """For an object that spins, and must turn, about axes of the world."""
    observation = np.ones((1, 61))
    observation[0, SPIN] = orientation.inv().apply(spin)
    observation[0, ORIENTATION] = orientation.as_quat()[[3, 0, 1, 2]]
    goal = np.array([[0, 0, 0, *(turn * orientation).as_quat()[[3, 0, 1, 2]]]])
    return computed(
        inputs_for(61, 7, goal_input="rotation", symmetry=symmetry), observation, observation[:, 54:], goal
    )[0]


@given(case=st.sampled_from([("cube", CUBE), ("spheroid", FLIPS), ("rod", FLIPS)]), seed=st.integers(0, 1000))
def test_orientations_look_alike_just_where_the_object_does(case, seed):
    symmetry, equivalents = case
    rng = np.random.default_rng(seed)
    orientation, turn = Rotation.from_quat(rng.normal(size=(2, 4)))
    spin = rng.normal(size=3)
    features = shown(symmetry, orientation, spin, turn)
    np.testing.assert_allclose(features[SPIN], spin)
    for equivalent in equivalents:
        np.testing.assert_allclose(shown(symmetry, orientation * equivalent, spin, turn), features, atol=1e-6)
    tilted = shown(symmetry, orientation * Rotation.from_euler("x", 0.3), spin, turn)
    assert np.abs(tilted - features)[57:66].max() > 0.05


def test_a_rods_turn_leaves_out_its_roll():
    start, end = (Rotation.from_euler("XZ", angles).as_quat()[None, [3, 0, 1, 2]] for angles in ([0.2, 1], [0.8, -2]))
    np.testing.assert_allclose(swing_between(np, start, end), [[np.cos(0.3), np.sin(0.3), 0, 0]], atol=1e-8)


@pytest.mark.parametrize("name", ["Block", "EggRotate", "Pen_BooleanTouchSensors"])
def test_the_spin_shown_is_mujocos_in_the_worlds_frame(name):
    import mujoco

    env = her.make_env(f"HandManipulate{name}-v1")
    env.reset(seed=0)
    seen = env.step(np.ones(20, np.float32))[0]
    model, data = env.unwrapped.model, env.unwrapped.data
    mujoco.mj_forward(model, data)
    recipe = SymmetricObservation(len(seen["observation"]), "cube", *robot_in(env).body_columns)
    features = np.hstack(recipe.compute(np, Reading(seen["observation"][None], None, None)))
    assert np.abs(features[0, SPIN]).max() > 0.1
    np.testing.assert_allclose(features[0, SPIN], data.body("object").cvel[:3], atol=1e-6)


def test_symmetry_is_refused_for_another_task():
    with pytest.raises(her.InputError, match="lacks the observations of a HandManipulate task"):
        agent_for("FetchPush-v4", symmetry="cube")


def test_a_version_1_config_gains_none_of_the_presets_newer_aids():
    stored = read_config(TESTS / "fixtures/run-v1/config.toml")
    settings = settings_for(her.Config(**stored).given, "HandManipulateEggFull-v1")[1]
    assert not any([settings.symmetry, settings.near_distance, settings.near_turn, settings.bfloat16])
    assert settings_for(her.Config(**stored).given, "FetchSlide-v4")[1].coast_distance is None


def reversed_columns(env):
    def change(seen):
        return seen | {"observation": seen["observation"][::-1]}

    return gym.wrappers.TransformObservation(env, change, env.observation_space)


@pytest.mark.parametrize(("wrapper", "symmetry"), [("wrappers:Swapped", "spheroid"), (reversed_columns, "off")])
def test_symmetry_is_off_just_where_a_wrapper_changes_the_observation(wrapper, symmetry, tmp_path, capsys):
    train(EGG, tmp_path, steps=100, episodes_per_cycle=1, eval_episodes=1, wrapper=wrapper)
    settings = read_config(tmp_path / "config.toml")
    assert (settings["symmetry"], settings["goal_input"]) == (symmetry, "rotation")
    assert ("symmetry is off" in capsys.readouterr().err) == (symmetry == "off")


def test_a_policy_with_other_inputs_than_the_presets_can_be_continued(tmp_path):
    plain = {"symmetry": "off", "near_turn": "off", "goal_input": "pose", "contact_inputs": False}
    first, second = continued(EGG, tmp_path, **plain)
    assert second.policy.inputs == first.policy.inputs
    np.testing.assert_array_equal(second.policy.layers[0][0], first.policy.layers[0][0])
