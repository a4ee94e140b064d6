"""What an episode's ending is worth, for the goal that was played and for any other."""

import gymnasium as gym
import habits
import numpy as np
import pytest
import torch
from helpers import agent_for, train
from hypothesis import given
from hypothesis import strategies as st

import her
from her.agents.hindsight.returns import Returns
from her.engine.comm import Communicator
from her.formats.config_file import read_config

QUICK = {"hidden_size": 64, "hidden_layers": 2, "eval_every": 10**6, "eval_episodes": 50, "device": "cpu"}


def valued(returns, rewards, ends, fails=None, fines=0):
    rewards = returns.scaled(torch.tensor(rewards, dtype=torch.float64))
    ends = torch.tensor(ends, dtype=torch.bool)
    fails = ends if fails is None else torch.tensor(fails, dtype=torch.bool)
    values = returns.with_endings(rewards, torch.full_like(rewards, returns.gamma), ends, fails, torch.tensor(fines))
    returns.observe(rewards, values, ends)
    returns.share(Communicator())
    return values.tolist()


@pytest.mark.parametrize(
    ("rewards", "gamma", "bounds"),
    [((-1, 0), 0.98, (-50, 0)), ((0, 1), 0.9, (0, 10)), ((-3, -1), 0.5, (-6, 0)), ((-1, 2), 1.0, (-20, 40))],
)
def test_return_bounds(rewards, gamma, bounds):
    returns = Returns(1, 0, gamma, horizon=20)
    valued(returns, rewards, [0, 0])
    assert returns.bounds() == pytest.approx(bounds)


def test_a_failure_is_worth_at_most_staying_there_and_a_fine_or_bonus_counts_once():
    returns = Returns(1, 0, 0.9, horizon=20)
    valued(returns, [-1, 0], [0, 0])
    # A plain failure, a fined one, one that the task pays for, and a success with a bonus.
    assert valued(returns, [-1, -101, 3, 50], [1] * 4, [1, 1, 1, 0], [0, -100, 0, 0]) == pytest.approx(
        [-10, -101, 3, 50]
    )
    # Halfway to the goal, staying is worth -5. A fine counts only where it costs more than that.
    assert valued(returns, [-0.5, -2.5, -7.5], [1] * 3, fines=[0, -2, -7]) == pytest.approx([-5, -5, -7.5])
    assert returns.bounds() == pytest.approx((-101, 50))


def test_half_the_failure_cost_still_outweighs_any_steady_way_to_the_goal():
    returns = Returns(1, 0, 0.975, horizon=50, failure_cost=0.5)
    valued(returns, [-1], [0])
    (failing,) = valued(returns, [-0.8], [1])
    assert failing == pytest.approx(-0.8 - 0.5 * 39 * 0.8)
    for steps in range(1, 51):
        assert 0.975 ** np.arange(steps) @ np.linspace(-0.8, 0, steps, endpoint=False) > failing


@given(st.lists(st.floats(-9, 9), min_size=1, max_size=8), st.floats(0.1, 10), st.floats(-50, 50))
def test_scaling_and_shifting_leave_an_episodes_return_as_it_was(rewards, scale, shift):
    returns = Returns(scale, shift, 0.9, horizon=20)
    values = valued(returns, rewards, [0] * (len(rewards) - 1) + [1], [0] * len(rewards))
    discounts = 0.9 ** np.arange(len(rewards))
    assert returns.to_task_units(discounts @ values) == pytest.approx(discounts @ rewards, abs=1e-3)
    low, high = returns.bounds()
    assert low - 1e-3 <= discounts @ values <= high + 1e-3


def played(env, cycles=10, kwargs=None, **settings):
    settings = {"gamma": 0.9, "episodes_per_cycle": 8, "updates_per_cycle": 1, "random_actions": 0.5} | settings
    agent = agent_for(lambda: gym.make(f"habits:{env}-v0", **kwargs or {}), **settings)
    for _ in range(cycles):
        agent.cycle()
    return agent


def final_rewards(agent):
    layout = agent.parts.layout
    batch = agent.batches.sample(200, np.random.default_rng(0)).flatten(0, 1)
    return set(batch[batch[:, layout.discount][:, 0] == 0, layout.reward].round(decimals=3).ravel().tolist())


@pytest.mark.parametrize("fine", [0, 100])
def test_a_fall_is_worth_no_more_than_missing_for_ever(fine):
    agent = played("Falls", kwargs={"fine": fine}, noise=3)
    assert {min(-10, -1 - fine), -fine} <= final_rewards(agent)  # the second is for a goal at the edge
    assert agent.q_range == pytest.approx((min(-10, -1 - fine), 0))


def test_a_termination_at_the_time_limit_is_no_failure():
    assert final_rewards(played("EndsAtItsLimit", cycles=2)) == {-1, 0}


@pytest.mark.parametrize("name", ["Holds", "HoldsAndFlagsAtOnce", "HoldsWithMethod", "HoldsWithLooseMethod"])
def test_a_relabelled_step_ends_just_when_its_new_goal_has_been_held(name):
    agent = played(name, relabel_k=1e9, real_goal_share=0.5)
    batches, columns = agent.batches, agent.columns
    draw = batches.store.draw(6000, np.random.default_rng(0))
    steps = batches.hindsight.relabel(batches.store, draw, np.random.default_rng(1))
    goal = steps.now[:, columns.desired].numpy()
    # Rows before an episode's first may never have been written.
    rows = [draw.row + 1 - draw.behind.clip(max=back) for back in range(3)]
    reached = [batches.store.read(own, columns.achieved).numpy() for own in rows]
    held = (draw.behind >= 2) & np.all([habits.Holds().near(one, goal) for one in reached], 0)
    was_last = steps.now[:, columns.ending].numpy() > 0
    assert min(held.sum(), (was_last & ~held).sum()) > 10
    assert (steps.terminal.numpy() == held).all()


def test_a_reward_that_counts_steps_at_the_goal_is_refused_by_name_but_another_entry_is_not():
    with pytest.raises(her.InputError, match=r"reads info\['held'\], which changes only at the goal"):
        played("PaysForHolding")
    assert played("PaysOnlyWhenSlow").reward_function.findings["info_keys"] == ["slow"]


@pytest.mark.parametrize(("shape", "stops", "told"), [("bell", True, 1), ("bell", False, 0), ("distance", True, 0)])
def test_a_reward_that_pays_for_hovering_is_named(shape, stops, told, capsys):
    played("Graded", kwargs={"shape": shape, "stops": stops})
    assert capsys.readouterr().err.count("own reward works against success") == told


@pytest.mark.parametrize(("env", "limit"), [("toys:OneStep-v0", 50), ("toys:Point-v0", 1000)])
def test_updates_follow_the_steps_really_taken(env, limit, tmp_path):
    settings = {"steps": 1000, "max_episode_steps": limit, "episodes_per_cycle": 1 if limit > 50 else 20}
    run = train(env, tmp_path, QUICK, hidden_size=8, batch_size=8, eval_episodes=1, **settings)
    assert (run.steps, run.metrics[-1]["updates"]) == (1000, pytest.approx(700, abs=20))  # a cycle makes at least one


@pytest.mark.learns
@pytest.mark.parametrize(
    "fine", [0, 1000, pytest.param(100, marks=pytest.mark.slow), pytest.param(1e9, marks=pytest.mark.slow)]
)
def test_the_goal_is_reached_and_not_the_cliff(fine, tmp_path):
    steps = 6000 if fine else 3000
    assert train("habits:Falls-v0", tmp_path, QUICK, steps=steps, env_kwargs={"fine": fine}).success_rate >= 0.9


@pytest.mark.parametrize("fine", [5, 1000])
def test_a_fine_counts_for_at_most_twice_the_cost_of_missing_for_ever(fine, tmp_path):
    train("habits:Falls-v0", tmp_path, steps=300, eval_episodes=1, env_kwargs={"fine": fine})
    lowest = read_config(tmp_path / "config.toml")["lowest_reward"]
    assert lowest == -1 - 2 * 10  # the discount of 0.9 looks ten steps ahead
    assert min(final_rewards(played("Falls", kwargs={"fine": fine}, noise=3, lowest_reward=lowest))) == (
        -10 if fine == 5 else -21
    )
