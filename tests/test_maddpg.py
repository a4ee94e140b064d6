import math

import games
import numpy as np
import pytest
import torch
from helpers import REPLAY, fix_outputs, small_agent, train
from numpy.testing import assert_allclose

import her
from her.algos.maddpg import nearest_first
from her.policies.team_policy import gru


def played(kwargs=None, **settings):
    """An agent with one cycle stored and nothing learned, and a batch of unscaled observations."""
    agent = small_agent("maddpg", "games:Relay", kwargs, warm_up=10**6, **settings)
    agent.cycle()

    def prepare(seen):
        return np.concatenate([seen, seen[:, -1:]], 1)

    return agent, next(agent.memory.batches(1, 64, np.random.default_rng(0), prepare, 1, 1, agent.settings.window))


def test_each_agent_keeps_its_own_observation_action_and_reward():
    agent, batch = played()
    scout, first, second, rewards, acted, _ = agent._columns(batch)
    hints = [window[:, 0, 0] for window in agent.moment(batch.now, acted).windows]
    errors = [
        scout.argmax(1) - hints[0],
        4 + 2 * first[:, 0] - 3 - 2 * hints[1],
        4 + 2 * second[:, 0] - 3 - 2 * hints[2],
    ]
    assert_allclose(rewards, -torch.stack(errors, 1).abs() * acted, atol=1e-5)


@pytest.mark.parametrize(("time_limit", "last"), [(False, 0), (True, 1)])
def test_a_games_end_is_terminal_for_its_agents_and_no_other_row_is(time_limit, last):
    agent, batch = played({"time_limit": time_limit})
    *_, acted, continues = agent._columns(batch)
    rows = set(map(tuple, torch.cat([batch.now[:, 0, 3:4], acted, continues], 1).tolist()))
    assert rows == {(0, 1, 1, 1, 1, 1, 1), (1, 1, 1, 1, 0, 1, 1), (2, 0, 1, 1, 0, 1, 1), (3, 0, 1, 1, 0, last, last)}


@pytest.mark.parametrize("all_terminal", [False, True])
def test_the_critic_loss_by_hand_with_the_target_action_on_the_stored_scale(all_terminal):
    agent, batch = played(gamma=0.5, reward_scale=2)
    *_, rewards, acted, continues = agent._columns(batch)
    continues *= not all_terminal
    for index, outputs in enumerate([[0.0, 5.0], [math.atanh(0.5)], [math.atanh(-0.25)]]):
        fix_outputs(agent.actor_optimiser.targets[index], outputs)
        fix_outputs(agent.critics[index], [float(index)])
        # Column 3 of a critic's input is its own agent's action: for the scout, its second choice.
        agent.critic_optimiser.targets[index].forward = lambda inputs: 8 * inputs[:, 3:4]
    targets = 2 * rewards + 0.5 * continues * torch.tensor([8.0, 4.0, -2.0])
    expected = (acted * (torch.arange(3) - targets) ** 2).sum() / 64
    assert agent.critic_loss(batch)[0].item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("settings", [{}, {"nearest": 1, "position_indices": "0"}, {"window": 3}])
def test_an_agents_loss_reaches_its_own_actor_alone_and_the_rules_reaches_all(settings):
    agent, batch = played(rule="games:when_hinted", output_penalty=0, **settings)
    reached = []
    for loss in agent.actor_losses(batch, np.random.default_rng(0)):
        grads = torch.autograd.grad(loss, [next(a.parameters()) for a in agent.actors], None, True, allow_unused=True)
        reached.append([grad is not None and bool(grad.any()) for grad in grads])
    assert reached == [[True, False, False], [False, True, False], [False, False, True], [True, True, True]]
    critics = agent.tensors["critics.weights"].clone()
    agent.actor_optimiser.minimise(agent.actor_losses(batch, np.random.default_rng(0)).sum())
    assert torch.equal(critics, agent.tensors["critics.weights"])


def test_the_rule_weights_the_summed_q():
    agent, batch = played(rule="games:when_hinted", rule_weight=0.5)
    for index, critic in enumerate(agent.critics):
        fix_outputs(critic, [10.0**index])
    summed = agent._columns(batch)[-2] @ torch.tensor([1.0, 10, 100])
    expected = -0.5 * (batch.now[:, 0, 0] * summed).mean()
    assert agent.actor_losses(batch, np.random.default_rng(0))[-1].item() == pytest.approx(expected.item())


def test_a_critic_sees_itself_then_the_nearest_present_agents():
    positions = torch.tensor([[[0.0], [5.0], [1.0], [0.0]]])
    assert nearest_first(positions, torch.tensor([[1, 1, 0, 1]]), 1).tolist() == [[[0, 3], [1, 0], [2, 0], [3, 0]]]


def test_a_role_shares_its_networks():
    agent, _ = played(share_roles=True)
    assert (agent.network_of, len(agent.actors), len(agent.critics)) == ([0, 1, 1], 2, 2)


def test_the_gru_is_torchs():
    torch.manual_seed(0)
    reference, window = torch.nn.GRU(3, 4, batch_first=True), torch.randn(2, 5, 3)
    # torch orders the gates reset, update, new.
    inputs, state, input_bias, state_bias = (part.detach().roll(4, 0) for part in reference.parameters())
    gates = [(inputs.T.numpy(), input_bias.numpy()), (state.T.numpy(), state_bias.numpy())]
    assert_allclose(gru(np, gates, window.numpy()), reference(window)[1][0].detach(), atol=1e-6)


@pytest.mark.learns
def test_it_learns_and_its_policy_plays_the_pettingzoo_task(tmp_path):
    settings = {
        "steps": 1000,
        "update_every": 4,
        "batch_size": 64,
        "learning_rate": 0.01,
        "gamma": 0,
        "hidden_size": 32,
    }
    run = train(games.Relay, tmp_path, REPLAY, algo="maddpg", **settings)
    assert {"critic_grad_norm", "actor_grad_norm", "return/scout"} <= run.metrics[-1].keys()
    policy, game, total = her.load_policy(tmp_path), games.Relay(), 0
    for seed in range(10):
        seen, _ = game.reset(seed)
        while game.agents:
            seen, rewards, *_ = game.step(policy.act({agent: seen[agent] for agent in game.agents}))
            total += sum(rewards.values())
    assert total / 10 > -3  # the best that ignores the hints is -9


@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        ("mpe2:simple_speaker_listener_v4", {}),
        ("mpe2.simple_spread_v4", {"continuous_actions": True}),
        ("gymnasium_robotics:mamujoco_v1", {"scenario": "Reacher", "agent_conf": "2x1"}),
    ],
)
def test_it_runs_on_mpe2_and_mamujoco(env, kwargs):
    agent = small_agent("maddpg", env, kwargs)
    agent.cycle()
    assert (agent.steps, agent.updates) == (50, 4)
