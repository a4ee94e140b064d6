"""The replay and the losses of dqn and ddpg, against hand-computed values."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import fix_outputs, settings_for, small_agent, train
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import her
from her.algos import ddpg, dqn
from her.algos.ddpg import ornstein_uhlenbeck
from her.envs.rollout import play
from her.networks.distributional import projected
from her.networks.layered import ConvNet
from her.replay.steps import Batch, n_step


def sampled(agent, size=400, **options):
    return next(agent.memory.batches(1, size, np.random.default_rng(0), np.array, 0.5, **options))


def outcomes(batch):
    columns = (batch.now[:, -1, 0], batch.reward, batch.discount, batch.after[:, -1, 0])
    return set(map(tuple, torch.stack(columns, 1).tolist()))


def two_steps(action, weight=(1, 1)):
    """The first goes on, and the second ends."""
    seen, numbers = torch.zeros(2, 1, 1), torch.tensor([[1, 2], [0.5, 0], weight])
    return Batch(seen, torch.tensor(action), numbers[0], numbers[1], seen, numbers[2], torch.arange(2))


def test_n_step_sums_by_hand():
    rewards, ends = np.array([[1.0, 2, 8]] * 3), np.array([[0, 0, 0], [0, 1, 0], [0, 0, 0]], bool)
    assert_allclose(n_step(rewards, ends, np.array([9, 9, 1]), 0.5), [[4, 2, 1], [0.125, 0, 0.5], [3, 2, 1]])


@pytest.mark.parametrize(
    ("kwargs", "settings", "expected"),
    [
        ({}, {}, {(0, 1.75, 0.125, 3), (1, 1.75, 0.125, 4), (2, 1.5, 0.25, 4), (3, 1, 0.5, 4)}),  # a time limit
        ({"ends_at": 2}, {}, {(0, 1.5, 0, 2), (1, 1, 0, 2)}),
        (
            {"reward": 30},
            {"life_loss_ends": True, "clip_rewards": True},
            {(0, 1.5, 0, 2), (1, 1, 0, 2), (2, 1.5, 0.25, 4), (3, 1, 0.5, 4)},
        ),
    ],
)
def test_sums_stay_in_their_episode_and_only_an_ending_stops_the_bootstrap(kwargs, settings, expected):
    agent = small_agent("dqn", "games:Counter-v0", kwargs, replay_size=24, **settings)  # the ring wraps
    agent.cycle()
    assert outcomes(sampled(agent, steps=3)) == expected


@pytest.mark.parametrize(("ends_at", "discount"), [(0, 0.5), (4, 0)])
def test_ddpg_tells_a_time_limit_from_an_ending(ends_at, discount):
    agent = small_agent("ddpg", "games:Counter-v0", {"continuous": True, "ends_at": ends_at})
    agent.cycle()
    batch = sampled(agent)
    assert outcomes(batch) == {(0, 1, 0.5, 1), (1, 1, 0.5, 2), (2, 1, 0.5, 3), (3, 1, discount, 4)}
    assert batch.action.abs().max() <= 1


def test_the_q_loss_by_hand():
    agent = small_agent("dqn", "games:Counter-v0")
    fix_outputs(agent.network, [1.0, 5.0])
    fix_outputs(agent.learner.optimiser.targets[0], [9.0, 6.0])
    # The online network picks action 1, worth 6 to the target: the targets are 1 + 3 and 2.
    losses, errors, values = agent.learner.losses(two_steps([[0.0], [1.0]]))
    assert (losses.tolist(), errors.tolist(), values.tolist()) == ([9, 9], [3, 3], [1, 5])
    assert agent.learner.losses(two_steps([[0.0], [1.0]]), choices=1)[1].tolist() == [4.5, 3]


def test_the_categorical_loss_by_hand():
    agent = small_agent(
        "dqn", "games:Counter-v0", value_distribution="categorical", atoms=2, return_min=0, return_max=4
    )
    fix_outputs(agent.network, [0, math.log(3), 0, 0])  # means 3 and 2
    fix_outputs(agent.learner.optimiser.targets[0], [math.log(3), 0, 0, 0])
    # The first target has 3/4 at 1 and 1/4 at 3, so 3/8 goes to the upper atom. The second is 2.
    losses, _, values = agent.learner.losses(two_steps([[0.0], [1.0]]))
    assert_allclose(losses.detach(), [-5 / 8 * math.log(0.25) - 3 / 8 * math.log(0.75), math.log(2)], rtol=1e-6)
    assert_allclose(values.detach(), [3, 2], rtol=1e-6)
    policy = agent.snapshot()
    assert_allclose(policy.outputs(np.zeros((1, 1, 1), np.float32)), [[3, 2]], rtol=1e-6)
    assert policy.act([0.0]) == 5


@given(st.lists(st.floats(-3, 5, width=32), min_size=1, max_size=6))
def test_projection_keeps_the_mass_and_the_mean(values):
    values, support = torch.tensor([values]), torch.linspace(-3, 5, 9)
    masses = projected(values, torch.full_like(values, 1 / values.numel()), support)
    assert_allclose([masses.sum(), (masses @ support)[0]], [1, values.mean()], atol=1e-5)


def test_the_ddpg_losses_by_hand():
    agent = small_agent("ddpg", "games:Counter-v0", {"continuous": True})
    learner = agent.learner
    learner.critics[0].forward = lambda inputs, action: 10 * action
    agent.critic_optimiser.targets[0].forward = lambda inputs, action: 8 * action
    fix_outputs(agent.actor, [math.atanh(0.2)])
    fix_outputs(agent.actor_optimiser.targets[0], [math.atanh(0.5)])
    batch = ddpg.for_learner(two_steps([[0.1], [0.5]]))  # values 1 and 5, against the targets 1 + 2 and 2
    assert learner.critic_loss(batch)[0].item() == pytest.approx((4 + 9) / 2)
    assert learner.actor_loss(batch).item() == pytest.approx(-2)


@pytest.mark.parametrize(("polyak", "every", "equal"), [(0, 3, True), (0, 4, False), (0.5, 3, False)])
@pytest.mark.parametrize("algo", ["dqn", "ddpg"])
def test_hard_targets_equal_the_network_just_after_a_copy(algo, polyak, every, equal):
    agent = small_agent(algo, "games:Counter-v0", {"continuous": algo == "ddpg"}, polyak=polyak, target_every=every)
    agent.cycle()
    assert agent.updates == 3
    assert torch.allclose(agent.tensors["critic.weights"], agent.tensors["critic.target_weights"], atol=1e-7) == equal


def test_the_noise_is_correlated_in_time():
    rng = np.random.default_rng(0)
    noise = ornstein_uhlenbeck(np.ones(20_000), 0.15, 0.3, rng)
    assert (noise.mean(), noise.std()) == pytest.approx((0.85, 0.3), abs=0.01)


def test_epsilon_by_hand():
    common = {"warm_up": 10, "epsilon_start": 0.6, "epsilon_end": 0.1, "epsilon_steps": 100}
    linear, exponential = (dqn.DqnSettings(epsilon_decay=decay, **common) for decay in ("linear", "exponential"))
    assert [linear.epsilon(steps) for steps in (9, 50, 500)] == pytest.approx([1, 0.35, 0.1])
    assert [exponential.epsilon(steps) for steps in (9, 50, 100)] == pytest.approx([1, 0.15, 0.105])


def test_priorities_set_the_odds_and_the_weights_undo_them():
    agent = small_agent("dqn", "games:Counter-v0", {"ends_at": 3}, cycle_steps=3, prioritised=True, priority_alpha=0.5)
    agent.cycle()
    agent.memory.set_errors(two_steps([[0.0], [0.0]]), torch.tensor([1.0, 9.0]))  # the third counts as the largest
    batch = sampled(agent, 7000, correction=1)
    assert_allclose(batch.rows.bincount() / 7000, [1 / 7, 3 / 7, 3 / 7], atol=0.02)
    assert_allclose(batch.weight, np.array([1, 1 / 3, 1 / 3])[batch.rows], rtol=1e-3)


def test_importance_weights_scale_the_gradient():
    agent = small_agent("dqn", "games:Counter-v0")
    fix_outputs(agent.network, [0.0, 0.0])
    agent.learner.learn(agent.memory, [two_steps([[0.0], [1.0]], weight=(0.5, 0))])
    assert agent.network.biases[-1].grad.tolist() == [-0.5, 0]


@pytest.mark.parametrize("env", ["her/Catch-v0", "ALE/Pong-v5"])
def test_replay_rebuilds_the_stacks_that_the_policy_saw_from_single_frames(env):
    agent, stacks = small_agent("dqn", env, max_episode_steps=11, replay_size=11), []

    def choose(observations):
        stacks.append(agent.policy.inputs(observations))
        return np.array([2])

    agent.store(agent.pack(play(agent.task.envs, [0], 11, choose)))
    batch, stacks = sampled(agent, 20, window=4), np.concatenate(stacks)
    np.testing.assert_array_equal(batch.now, stacks[batch.rows])
    (chunk,) = agent.experience()
    assert chunk["frame_bytes"].nbytes <= 12 * stacks[0, 0].size
    assert_allclose(agent.policy.outputs(stacks), agent.network(torch.from_numpy(stacks)).detach(), atol=1e-5)


@pytest.mark.parametrize("sides", [(8, 9), (12, 12), (37, 50), (84, 84)])
def test_the_convolutions_see_the_last_row_and_column(sides):
    network = ConvNet((1, *sides), 1, [32, 2], np.random.default_rng(0))
    images = 255 * torch.rand(8, 1, 1, *sides, generator=torch.manual_seed(0))
    (slopes,) = torch.autograd.grad(network(images.requires_grad_()).sum(), images)
    assert slopes.abs().sum(0).all()


def test_frames_that_the_task_stacks_are_not_stacked_again():
    agent = small_agent("dqn", lambda: gym.wrappers.FrameStackObservation(her.make_env("her/Catch-v0"), 3))
    agent.cycle()
    assert sampled(agent, 2, window=agent.frames).now.shape == (2, 1, 3, 12, 12)


def test_hindsight_on_bits_rewards_and_ends_exactly_at_the_new_goal():
    agent = small_agent("dqn", "her/BitFlip-v0", {"n_bits": 4}, cycle_steps=200)
    agent.cycle()
    batch = sampled(agent)
    hit = (batch.after[:, 0, 4:8] == batch.now[:, 0, 8:]).all(1)
    assert hit.float().mean() > 0.3
    assert torch.equal(batch.reward, hit.float() - 1)
    assert torch.equal(batch.discount == 0, hit)


def test_bit_flip_takes_the_default_discount():
    assert settings_for({"algo": "dqn"}, "her/BitFlip-v0")[1].gamma == dqn.DqnSettings.gamma < 1


@pytest.mark.learns
@pytest.mark.slow
def test_forty_bits_are_learnt_with_the_defaults(tmp_path):
    settings = {"algo": "dqn", "seed": 2, "eval_every": 20_000, "stop_at_success": 0.9, "stop_streak": 1}
    assert train("her/BitFlip-v0", tmp_path, settings, env_kwargs={"n_bits": 40}).success_rate >= 0.9


def test_bit_flip_has_one_step_for_each_bit():
    env = her.make_env("her/BitFlip-v0", n_bits=6)
    seen, _ = env.reset(seed=0)
    wrong = np.flatnonzero(seen["observation"] != seen["desired_goal"])
    assert [env.step(bit)[1:3] for bit in wrong] == [(-1, False)] * (len(wrong) - 1) + [(0, True)]
    env.reset(seed=0)
    assert [env.step(wrong[0])[3] for _ in range(6)] == [False] * 5 + [True]
