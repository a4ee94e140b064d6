"""The aids for turning an object that lies in a hand."""

import numpy as np
import pytest
import torch
from helpers import TESTS, agent_for, aid_of, continued, explored, settings_for
from hypothesis import given
from hypothesis import strategies as st

from her.aids.holding import Holding
from her.aids.turns import NearTurns, Turns
from her.formats.config_file import read_config
from her.goals.point import Reading
from her.goals.pose import Pose
from her.replay.rows import Packed
from her.replay.view import Replay, final

BLOCK, PEN, FULL = "HandManipulateBlockRotateXYZ-v1", "HandManipulatePenRotate-v1", "HandManipulateBlockFull-v1"
PLACE = slice(-16, -9)  # of the inputs


def pose(angle=0.0, axis=0, place=(1, 1, 1)):
    return [*place, np.cos(angle / 2), *np.sin(angle / 2) * np.eye(3)[axis]]


def store_path(agent, poses, goal):
    columns = agent.columns
    rows = np.zeros((len(poses), columns.width), np.float32)
    rows[:, columns.achieved], rows[:, columns.desired] = poses, goal
    agent.batches.store.add([Packed(rows, [])])


def edited(agent, kind):
    """Every stored step with its own goal."""
    store, hindsight = agent.batches.store, agent.batches.hindsight
    samples = hindsight.scored(store, store.at(np.arange(store.steps)), np.arange(0), torch.zeros(0, 7))
    aid_of(agent, kind).edit(samples, hindsight, np.random.default_rng(0))
    return samples


def angles(start, end, symmetry=None):
    return 2 * np.arccos(Pose(symmetry=symmetry).turn(start, end)[:, 0].clip(-1, 1))


@given(st.integers(0, 1000))
def test_a_turn_to_a_goal_leads_there(seed):
    start, end = (one / np.linalg.norm(one) for one in np.random.default_rng(seed).standard_normal((2, 1, 4)))
    start, end = (np.c_[np.ones((1, 3)), one] for one in (start, end))
    np.testing.assert_allclose(Pose().placed(start, end[:, :3], Pose().turn(start, end)), end, atol=1e-9)


def test_straying_costs_by_its_square_and_a_drop_ends_the_return():
    agent = agent_for(BLOCK, drop_distance=0.1, gamma=0.9)
    store_path(agent, [pose(place=(1, 1, z)) for z in (1, 1, 0.98, 0.8)], pose())
    store_path(agent, [pose(place=(x, 1, 1)) for x in (2, 2.05)], pose())
    samples = edited(agent, Holding)
    assert samples.bonus.tolist() == pytest.approx([0, -0.5 * 0.2**2, -0.5 - 1.5 * 10, -0.5 * 0.5**2], abs=1e-4)
    assert samples.terminal.tolist() == [False, False, True, False]


def test_an_exploring_episode_ends_just_after_its_object_has_left():
    episodes = explored(agent_for(PEN, random_actions=1, drop_distance=0.03))
    assert min(map(len, episodes)) < 100
    for episode in episodes:
        places = episode.observations["achieved_goal"][:, :3]
        away = np.linalg.norm(places - places[0], axis=1) > 0.03
        assert len(episode) == (min(away.argmax() + 1, 100) if away.any() else 100)


@pytest.mark.parametrize(("env", "axis", "paid"), [(BLOCK, 2, [0.5, -1, 3]), (PEN, 0, [0.5, -1, 3]), (PEN, 2, [0] * 3)])
def test_progress_is_paid_for_up_to_a_limit_but_not_a_rods_roll(env, axis, paid):
    agent = agent_for(env)
    store_path(agent, [pose(angle, axis) for angle in (0, 0.05, -0.05, 0.6)], pose(0.8, axis))
    assert edited(agent, Turns).bonus.tolist() == pytest.approx(paid, abs=1e-3)


def test_goals_are_shortened_own_ones_hindsight_ones_and_random_near_turns():
    agent = agent_for(BLOCK)
    store_path(agent, [pose(), pose(0.4, axis=1)], pose(5, axis=0))
    goals = NearTurns(final, Pose(), 1.0)(Replay(agent.batches.store), np.zeros(4000, int), np.random.default_rng(0))
    own, reached = (np.abs(goals.numpy() - goal).max(1) < 1e-5 for goal in (pose(1.0, axis=0), pose(0.4, axis=1)))
    assert [own.mean(), reached.mean()] == pytest.approx([0.3, 0.2], abs=0.03)
    others = goals.numpy()[~own & ~reached]
    assert np.quantile(angles(np.array([pose()]), others), [0.5, 1]) == pytest.approx([1.8 / 4, 1.8], abs=0.05)
    assert others[:, 4:].mean(0) == pytest.approx([0, 0, 0], abs=0.02)


def test_a_policy_that_sees_far_goals_learns_from_them():
    agent = agent_for(BLOCK, max_turn="off")
    assert not isinstance(agent.parts.strategy, NearTurns)
    store_path(agent, [pose(), pose(0.05)], pose(0.8))
    assert edited(agent, Turns).bonus == 0


def test_the_config_of_a_released_run_repeats_it_without_these_aids():
    settings = settings_for(read_config(TESTS / "fixtures/config-of-a-released-pen-run.toml"), PEN)[1]
    assert not any([settings.turn_progress, settings.drop_distance, settings.contact_inputs])
    assert settings.relabel_k == 4


@pytest.mark.parametrize(
    "names",
    [
        ("BlockRotateXYZ", "BlockRotateParallel", "EggRotate", "PenRotate_BooleanTouchSensors"),
        ("BlockFull", "PenFull", "Pen", "Block_ContinuousTouchSensors"),
    ],
)
def test_every_object_has_one_recipe(names):
    first, *others = (vars(settings_for({}, f"HandManipulate{name}-v1")[1]) | {"symmetry": None} for name in names)
    assert all(other == first for other in others)


def test_a_far_turns_goal_has_no_place_and_a_near_ones_mostly_has():
    agent = agent_for(FULL)
    store_path(agent, [pose(), pose(0.2, place=(1, 1, 1.02))], pose(0.1, place=(1.05, 1, 1)))
    goals = agent.parts.strategy(Replay(agent.batches.store), np.zeros(4000, int), np.random.default_rng(0)).numpy()
    turns, placeless = angles(np.array([pose()]), goals), (goals[:, :3] == np.float32([1, 1, 1.02])).all(1)
    own = np.abs(goals[:, 3:] - pose(0.1)[3:]).max(1) < 1e-5
    assert placeless[turns > 0.68].all()
    assert placeless[own].mean() == pytest.approx(0.3, abs=0.04)
    np.testing.assert_allclose(goals[own & ~placeless, :3] - [1.05, 1, 1], 0, atol=1e-6)
    assert 0.02 < np.linalg.norm(goals[~own & ~placeless, :3] - 1, axis=1).max() < 0.06


@pytest.mark.parametrize(("place", "paid", "shown"), [(1.02, 0.5, False), (1.05, 2.5, True), (0.99, -1.5, True)])
def test_moving_is_paid_for_and_shown_unless_the_goal_has_no_place(place, paid, shown):
    agent = agent_for(FULL)
    store_path(agent, [pose(), pose(0.05, place=(1, 1, 1.02))], pose(0.3, place=(1, 1, place)))
    samples = edited(agent, Turns)
    assert samples.bonus.item() == pytest.approx(paid, abs=1e-3)
    for rows in (samples.now, samples.after):
        assert agent.batches.raw_inputs(rows)[0, PLACE].any() == shown


def test_a_policy_sees_the_place_once_the_turn_is_small():
    inputs = agent_for(FULL).parts.inputs
    goals = np.array([pose(angle, place=(1, 1, 1.03)) for angle in (0.44, 0.46, 6)])
    observation = np.tile([*np.zeros(54), *pose()], (3, 1))
    seen = inputs.compute(np, Reading(observation, observation[:, 54:], goals, acting=True))[:, PLACE]
    np.testing.assert_allclose(seen[0], [0, 0, 0.03, 0, 0, 3 / 13**0.5, 2 / 13**0.5], atol=1e-9)
    assert not seen[1:].any()


@pytest.mark.parametrize("turn_progress", [True, False])
def test_a_continued_policy_is_shown_the_place_as_it_was_before(turn_progress, tmp_path):
    _, second = continued(FULL, tmp_path, turn_progress=turn_progress)
    assert second.policy.inputs.items[-2].within == (0.45 if turn_progress else None)
