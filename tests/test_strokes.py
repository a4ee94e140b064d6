import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import agent_for, explored, train
from hypothesis import given
from hypothesis import strategies as st

from her.agents.hindsight.aid import Setup
from her.aids.distance_cost import DistanceCost
from her.aids.strokes import Strokes
from her.formats.config_file import read_config
from her.goals.point import Point
from her.replay.hindsight import Hindsight
from her.replay.rows import Columns, Packed
from her.replay.store import ReplayBuffer
from her.replay.view import Replay, final

COLUMNS = Columns(observation=1, goal=1, action=1)
SETTINGS = Strokes.Settings(effector=[0], coast_distance=2, rest_tolerance=0.1, gamma=0.5)
STROKES = Strokes(Setup(SETTINGS, None, None, COLUMNS, Point(1), None, ()))
# The effector comes up, pushes for two steps and stays behind. The puck coasts for three steps, and rests.
EFFECTOR = [-4, -1, 0, 1, 1, 1, 1, 1, 1]
PUCK = [0, 0, 1, 4, 6, 7, 8, 8, 8]


class Within:
    reads_info = False
    hold = 1

    def __init__(self, ends=False):
        self.ends = ends

    def __call__(self, achieved, goal, infos):
        hit = (achieved - goal).abs()[:, 0] < 1.5
        return hit.float() - 1, hit if self.ends else None


def stored(*episodes):
    store = ReplayBuffer(COLUMNS, 16, 8, torch.device("cpu"))
    for effector, puck in episodes:
        rows = np.zeros((len(puck), COLUMNS.width), np.float32)
        rows[:, 0], rows[:, 1], rows[:, COLUMNS.desired], rows[:, COLUMNS.reward] = effector, puck, 99, -3
        store.add([Packed(rows, [])])
    return store


def relabelled(store, strategy=final, ends=False, joined=True):
    hindsight = Hindsight(Within(ends), strategy, k=1e12, real_goal_share=0)
    samples = hindsight.relabel(store, store.at(np.arange(store.steps)), np.random.default_rng(0))
    if joined:
        STROKES.edit(samples, hindsight, None)
    return samples


def test_a_stroke_lasts_until_the_last_contact_and_coasting_until_rest():
    store = stored((EFFECTOR, PUCK), (EFFECTOR, [0] * 9))
    assert STROKES.in_stroke(Replay(store), np.arange(16))[:, 0].tolist() == [True] * 3 + [False] * 13
    assert STROKES.coasts(Replay(store), np.arange(16)).tolist() == [0, 0, 3, 2, 1, 0, 0, 0] + [0] * 8


def test_a_step_is_joined_with_the_coasting_after_it():
    steps = relabelled(stored((EFFECTOR, PUCK)))
    assert steps.span.tolist() == [1, 1, 4, 3, 2, 1, 1, 1]
    assert steps.after[:, 1].tolist() == [0, 1, 8, 8, 8, 8, 8, 8]
    assert (steps.after[:, COLUMNS.desired] == 8).all()
    assert steps.reward.tolist() == [-1, -1, -1, -1, 0, 0, 0, 0]
    assert steps.later_reward.tolist() == [0, 0, -0.5, 0, 0, 0, 0, 0]


def test_the_distance_is_charged_once_for_where_a_joined_step_ends():
    steps = relabelled(stored((EFFECTOR, PUCK)))
    steps.bonus = 1.0  # from another aid
    settings = DistanceCost.Settings(distance_cost=3, near_distance=2)
    DistanceCost(Setup(settings, None, None, COLUMNS, Point(1), None, ())).edit(steps, None, None)
    # The steps end 8, 7 and then 0 from the goal: 1 - 3 ln 5, 1 - 3 ln 4.5, and 1.
    assert steps.bonus.tolist() == pytest.approx([-3.82831, -3.51223] + [1] * 6, abs=1e-5)


def test_an_unchanged_goal_keeps_its_stored_rewards():
    steps = relabelled(stored((EFFECTOR, PUCK)), strategy=None)
    assert steps.later_reward.tolist() == [0, 0, -3 * 0.875, -3 * 0.75, -3 * 0.5, 0, 0, 0]
    assert (steps.after[:, COLUMNS.desired] == 99).all()


@given(st.lists(st.lists(st.integers(0, 9), min_size=2, max_size=9), min_size=1, max_size=9), st.booleans())
def test_a_joined_step_is_worth_what_its_single_steps_are(paths, ends):
    def fixed(replay, steps, rng):
        return np.full((len(steps), 1), 5, np.float32)

    episodes = [([0] * len(path), path) for path in paths]
    store = stored(*episodes)
    joined, single = relabelled(store, fixed, ends), relabelled(store, fixed, ends, joined=False)
    for step, count in enumerate(STROKES.coasts(Replay(store), np.arange(store.steps))):
        assert count < joined.draw.ahead[step]
        expected = 0
        for later in range(count + 1):
            expected += 0.5**later * single.reward[step + later]
            if ended := single.terminal[step + later]:
                break
        assert (joined.reward + joined.later_reward)[step] == expected
        assert joined.terminal[step] == ended
        assert torch.equal(joined.after[step], single.after[step + count])


@pytest.fixture
def struck():
    """A Slide agent that holds one episode: three steps of stroke, ten of coasting, and rest."""
    agent = agent_for("FetchSlide-v4", gamma=0.9, relabel="none", distance_cost=0, reach_share=0.001)
    columns = agent.columns
    rows = np.zeros((51, columns.width), np.float32)
    rows[:, 0] = np.minimum(np.arange(51), 2) * 0.06
    rows[:, columns.achieved.start] = np.minimum(np.arange(51), 13) * 0.08 + 0.02
    rows[:, columns.reward] = -1
    agent.store([Packed(rows, [])])
    return agent


def test_batches_favour_the_stroke_and_discount_by_the_steps_joined(struck):
    layout = struck.parts.layout
    batch = struck.batches.sample(200, np.random.default_rng(0)).flatten(0, 1)
    reward, discount = batch[:, layout.reward], batch[:, layout.discount]
    np.testing.assert_allclose(reward, -(1 - discount) / 0.1, rtol=1e-4)
    assert discount.min().item() == pytest.approx(0.9**11)
    assert (discount < 0.9**10.5).float().mean().item() == pytest.approx((1 - (47 / 50) ** 9) / 3, abs=0.015)


def test_joined_rewards_do_not_widen_the_clip_of_targets(struck):
    struck.learn(4, np.random.default_rng(0))
    assert struck.learner.bounds.tolist() == pytest.approx((-10, 0))


def test_with_the_distance_cost_no_target_is_above_0():
    agent = agent_for("FetchSlide-v4", near_distance=0.05)
    agent.store(agent.pack(explored(agent)))
    agent.learn(4, np.random.default_rng(0))
    low, high = agent.learner.bounds.tolist()
    assert low < -2 / (1 - agent.settings.gamma)
    assert high == 0


def test_the_normaliser_sees_the_stroke_alone(struck):
    mean, _ = struck.batches.normaliser.mean_and_std()
    assert mean[0] < 0.1  # over all steps it is 0.116


class Centimetres(gym.ObservationWrapper):
    def observation(self, seen):
        return {key: 100 * part for key, part in seen.items()}

    def compute_reward(self, achieved, goal, info):
        return self.env.unwrapped.compute_reward(achieved / 100, goal / 100, info)


@pytest.mark.parametrize(("given", "distance"), [({}, 0.1), ({"wrapper": "test_strokes:Centimetres"}, "off")])
def test_slides_coast_distance_is_off_just_where_a_wrapper_changes_its_units(given, distance, tmp_path):
    train("FetchSlide-v4", tmp_path, steps=200, eval_episodes=1, probe=False, effector="0..", **given)
    assert read_config(tmp_path / "config.toml")["coast_distance"] == distance
