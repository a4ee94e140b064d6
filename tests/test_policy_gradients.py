"""The maths of ppo and reinforce, against hand-computed values."""

import math

import numpy as np
import pytest
import torch
from helpers import SMALL, fix_outputs, small_agent, train
from numpy.testing import assert_allclose

import her
from her.agents.baseline.returns import advantages, discounted_sums, hyperbolic_heads
from her.algos import ppo


def test_discount_powers_grow_with_the_delay():
    assert_allclose(discounted_sums(np.array([1, 2, 8]), 0.5), [4, 6, 8])


@pytest.mark.parametrize(("terminated", "expected"), [(False, [-4.25, -1]), (True, [-6.25, -9])])
def test_gae_bootstraps_at_a_time_limit_and_not_at_an_ending(terminated, expected):
    # The errors are 1 + 5 - 10 = -4, then 1 + 8 - 10 = -1, or 1 - 10 = -9 at an ending.
    values = np.array([[10.0], [10.0], [16.0]])
    assert_allclose(advantages(np.ones(2), values, terminated, np.array([0.5]), 0.5)[:, 0], expected)


def test_a_value_target_is_the_return_with_no_bootstrap_on_top():
    agent = small_agent("ppo", "games:Counter-v0", {"ends_at": 3}, gamma=0.5, gae_lambda=1)
    fix_outputs(agent.critic.mlp, [7.0])
    episodes = agent.explore(np.random.default_rng(0))[:1]
    advantage, targets, values = agent.estimates(episodes, [torch.zeros(4, 1)])
    returns = np.array([1.75, 1.5, 1])
    assert_allclose(targets[:, 0], returns / np.sqrt(np.mean(returns**2)), rtol=1e-5)
    assert_allclose(advantage, (returns - returns.mean()) / returns.std(), rtol=1e-4)
    assert values.tolist() == [[7.0]] * 3


def test_the_heads_together_discount_hyperbolically():
    gammas, weights = hyperbolic_heads(0.05, 10)
    delays = np.arange(100)
    assert_allclose(gammas ** delays[:, None] @ weights, 1 / (1 + 0.05 * delays), atol=3e-3)


def test_the_ratio_is_clipped_only_where_that_hurts_and_entropy_is_rewarded():
    log_ratio, advantage = torch.tensor([2, 2, 0.5, 0.5]).log(), torch.tensor([1.0, -1, 1, -1])
    loss = ppo.policy_loss(log_ratio, advantage, torch.tensor(3.0), ppo.PpoSettings(entropy_bonus=0.1))
    assert loss.item() == pytest.approx(-(1.2 - 2 + 0.5 - 0.8) / 4 - 0.3, abs=1e-6)


@pytest.mark.parametrize(("clip", "expected"), [(None, (1 + 4) / 2), (0.5, (1.5**2 + 4) / 2)])
def test_each_value_meets_its_own_target(clip, expected):
    critic = small_agent("ppo", "games:Counter-v0", value_clip=clip).critic
    critic.mlp.forward = lambda inputs: inputs
    loss = critic.loss(torch.tensor([[1.0], [5.0]]), torch.tensor([[2.0], [3.0]]), torch.tensor([[0.0], [4.0]]))
    assert loss.item() == pytest.approx(expected)  # a [B, B] broadcast would give 4.5


@pytest.mark.parametrize(
    ("kind", "outputs", "value", "loss"),
    [
        # Atoms at -10 and 10 with probabilities 1/4 and 3/4; the target 0 lies midway.
        ("categorical", [0, math.log(3)], 5, -(math.log(0.25) + math.log(0.75)) / 2),
        # Levels 1/4 and 3/4: errors of 2 and 6 have Huber losses 1.5 and 5.5.
        ("quantile", [2, 6], 4, (0.75 * 1.5 + 0.25 * 5.5) / 2),
    ],
)
def test_a_distributional_critic_gives_advantages_its_mean_and_not_its_logits(kind, outputs, value, loss):
    agent = small_agent("ppo", "games:Counter-v0", value_distribution=kind, atoms=2)
    fix_outputs(agent.critic.mlp, outputs)
    _, _, values = agent.estimates(agent.explore(np.random.default_rng(0))[:1], [torch.zeros(5, 1)])
    assert_allclose(values, np.full((4, 1), value), rtol=1e-5)
    zeros = torch.zeros(3, 1)
    assert agent.critic.loss(zeros, zeros, zeros).item() == pytest.approx(loss)


@pytest.mark.parametrize("continuous", [False, True])
def test_log_probabilities_and_entropies_match_torch_distributions(continuous):
    actor = small_agent("ppo", "games:Counter-v0", {"continuous": continuous}).actor
    fix_outputs(actor.mlp, [0.3] if continuous else [0.3, -1.0])
    kinds, actions = torch.distributions, torch.tensor([0.0, 1.0])
    reference = kinds.Normal(0.3, 0.6) if continuous else kinds.Categorical(logits=torch.tensor([0.3, -1.0]))
    logs, entropy = actor(torch.zeros(2, 1), actions[:, None] if continuous else actions)
    torch.testing.assert_close((logs, entropy), (reference.log_prob(actions), reference.entropy()))


def test_the_first_ratios_are_one_and_gradients_are_clipped():
    agent = small_agent("ppo", "CartPole-v1", epochs=1, batch_size=10**6, max_grad_norm=1e-3)
    for _ in range(2):
        agent.cycle()
    assert agent.losses["kl"] == pytest.approx(0, abs=1e-9)
    assert agent.losses["clipped_fraction"] == 0
    assert agent.critic_optimiser.online.grads.norm().item() == pytest.approx(1e-3, rel=1e-4)


def test_the_baseline_moves_only_after_it_is_subtracted():
    agent = small_agent("reinforce", "games:Counter-v0", baseline_rate=0.25)
    first = agent.less_baseline([np.array([4.0, 2.0]), np.array([8.0])])
    second = agent.less_baseline([np.array([10.0, 6.0, 1.0])])
    assert [part.tolist() for part in first + second] == [[-2, 0], [2], [4, 4, 0]]
    assert agent.baseline.tolist() == [7, 3, 1]


def test_the_cap_grows_to_the_time_limit_and_the_rate_decays():
    agent = small_agent("reinforce", "games:Counter-v0", episode_cap=1, cycle_steps=12, rate_half_life=12)
    seen = []
    for _ in range(5):
        agent.cycle()
        seen.append((agent.losses["episode_cap"], agent.actor_optimiser.adam.learning_rate / 5e-3))
    assert seen == [(1, 1), (2, 0.5), (3, 0.25), (4, 0.125), (4, 0.0625)]


def test_a_run_of_good_returns_stops_training_and_the_best_policy_pays_for_its_spread(tmp_path):
    settings = {"algo": "reinforce", "eval_every": 1, "stop_at_return": 5, "stop_streak": 3, "eval_episodes": 5}
    run = train("CartPole-v1", tmp_path, SMALL, **settings)
    assert len(run.metrics) == 3
    best = her.load_policy(tmp_path).origin
    (row,) = (row for row in run.metrics if row["steps"] == best["steps"])
    assert best["score"][1] < row["mean_return"]
