"""TD3, SAC and TQC."""

import math

import numpy as np
import pytest
import torch
from helpers import LEARNS, agent_for, explored, train
from test_update import named, set_layers

import her
from her import algos
from her.agents.hindsight.layout import BatchLayout
from her.agents.hindsight.updates import Updates
from her.engine.comm import Communicator
from her.engine.context import Context
from her.networks.distributional import quantile_loss
from her.networks.gaussian import squashed_sample

ALGOS = ["td3", "sac", "tqc"]
LOG_NORMAL_PEAK = -0.5 * math.log(2 * math.pi)

# s, a, s', unused, reward, discount; the second row is terminal.
BATCH = torch.tensor([[1.0, 0.5, 2.0, 0, -1, 0.5], [3.0, 0.0, 9.0, 0, -1, 0.0]])


def tiny_updates(algo, device="cpu", **settings):
    kind = algos.find(algo)
    settings = {"hidden_size": 1, "hidden_layers": 1, "batch_size": 2, "action_penalty": 0} | settings
    updates = Updates(
        kind, kind.Settings(**settings), BatchLayout(1, 1), Context(Communicator(), 1, torch.device(device), 0)
    )
    updates.learner.bounds.copy_(torch.tensor([-50.0, 50.0]))
    return updates


def tiny_learner(algo, **settings):
    return tiny_updates(algo, **settings).learner


def set_critics(critics, *scales):
    """Each critic gives -scale * (s + 2a), for each of its scales."""
    for critic, own in zip(critics, scales, strict=True):
        set_layers(critic, ([[1.0], [2.0]], 0), ([[-scale for scale in own]], 0))


def test_td3_losses_by_hand():
    learner = tiny_learner("td3", target_noise=0.2, target_noise_clip=0.3)
    set_layers(learner.actor, ([[0.0]], 0), ([[0.0]], np.arctanh(0.25)))
    set_layers(learner.target_actor, ([[0.0]], 0), ([[0.0]], np.arctanh(0.5)))
    set_critics(learner.critics, [1.0], [2.0])
    set_critics(learner.target_critics, [1.0], [3.0])
    # a' = 0.5 + clip(0.2 * 10) = 0.8, so the lower Q' is -3 * 3.6 and the targets are -6.4 and -1.
    loss, value = learner.critic_loss(named(BATCH, torch.full((2, 1), 10.0)))
    assert loss.item() == pytest.approx((4.4**2 + 2.4**2 + 2**2 + 5**2) / 4)
    assert value.item() == pytest.approx(-(2 + 4 + 3 + 6) / 4)
    assert learner.actor_loss(named(BATCH, None)).item() == pytest.approx((1.5 + 3.5) / 2)  # the first critic alone


def test_sac_losses_by_hand():
    learner, noise = tiny_learner("sac", temperature=0.5, target_entropy=-1), torch.zeros(2, 1)
    set_layers(learner.actor, ([[0.0]], 0), ([[0.0, 0.0]], 0))  # mean 0 and deviation 1, so a = 0
    set_critics(learner.critics, [1.0], [2.0])
    set_critics(learner.target_critics, [1.0], [3.0])
    target = -1 + 0.5 * (-6 - 0.5 * LOG_NORMAL_PEAK)
    expected = ((-2 - target) ** 2 + (-4 - target) ** 2 + 2**2 + 5**2) / 4
    assert learner.critic_loss(named(BATCH, noise))[0].item() == pytest.approx(expected)
    loss = learner.actor_loss(named(BATCH, noise))
    assert loss.item() == pytest.approx(0.5 * LOG_NORMAL_PEAK + (2 + 6) / 2)
    # The entropy, 0.92, is above its target, so a descent step lowers the temperature.
    assert torch.autograd.grad(loss, learner.extra[0])[0].item() == pytest.approx(1 - LOG_NORMAL_PEAK)


def test_quantile_loss_by_hand():
    # Errors of +0.5 and -3 cost 0.125 and 2.5; too low a guess weighs its level, too high 1 - level.
    loss = quantile_loss(torch.zeros(1, 1), torch.tensor([0.25]), torch.tensor([[0.5, -3.0]]))
    assert loss.item() == pytest.approx((0.25 * 0.125 + 0.75 * 2.5) / 2)


def test_tqc_losses_by_hand():
    learner = tiny_learner("tqc", temperature=1e-12, critics=2, quantiles=2, dropped_quantiles=1)
    set_layers(learner.actor, ([[0.0]], 0), ([[0.0, 0.0]], 0))
    set_critics(learner.critics, [2.0, 1.0], [4.0, 1.0])  # -4, -2 and -8, -2, at levels 1/4 and 3/4
    set_critics(learner.target_critics, [1.0, 2.0], [5.0, 4.0])  # pooled, the lowest two are -10 and -8
    # So the targets are -6 and -5.
    costs = 0.75 * (1.5 + 0.5) + 0.25 * (3.5 + 2.5) + 0.25 * (1.5 + 2.5) + 0.25 * (3.5 + 2.5)
    assert learner.critic_loss(named(BATCH[:1], torch.zeros(1, 1)))[0].item() == pytest.approx(costs / 8)
    assert learner.actor_loss(named(BATCH[:1], torch.zeros(1, 1))).item() == pytest.approx((2 + 1 + 4 + 1) / 4)


def test_the_squashed_density_agrees_with_torch_and_survives_saturation():
    outputs, noise = torch.tensor([[0.3, -1.0, -0.5, 0.2]]), torch.tensor([[0.7, -0.4]])
    action, log_density = squashed_sample(outputs, noise)
    normal = torch.distributions.Normal(outputs[:, :2], outputs[:, 2:].exp())
    squashed = torch.distributions.TransformedDistribution(normal, torch.distributions.TanhTransform())
    torch.testing.assert_close(log_density, squashed.log_prob(action).sum(1, keepdim=True))
    assert squashed_sample(100 * outputs, noise)[1].isfinite().all()


@pytest.mark.parametrize("algo", ALGOS)
def test_the_actors_loss_leaves_the_critics_gradients_alone(algo):
    learner, twin = (tiny_updates(algo, hidden_size=8) for _ in range(2))
    learner.update(BATCH, True, torch.ones(2, 2, 1))
    twin.update(BATCH, False, torch.ones(2, 2, 1))
    end = learner.optimiser.online.ends[0]
    assert torch.equal(learner.optimiser.online.grads[:end], twin.optimiser.online.grads[:end])
    assert (learner.optimiser.online.grads[end:].any(), twin.optimiser.online.grads[end:].any()) == (True, False)


@pytest.mark.parametrize("algo", ALGOS)
def test_an_update_stays_on_its_device(algo):
    updates = tiny_updates(algo, "meta", demos="some-v0")
    updates.update(BATCH.to("meta"), True, torch.zeros(2, 2, 1, device="meta"))
    assert {parameter.grad.device.type for parameter in updates.learner.actor.parameters()} == {"meta"}


@pytest.mark.parametrize("algo", ["ddpg-her", "td3"])
def test_cloning_counts_only_demonstrations_that_the_critic_prefers(algo):
    def actor_loss(weight):
        updates = tiny_updates(
            algo, batch_size=3, demos="some-v0", demo_share=0.6, cloning_weight=weight, actor_every=1
        )
        set_layers(updates.learner.actor, ([[0.0]], 0), ([[0.0]], 0))
        critics = updates.learner.critics
        set_critics(critics, *[[1.0]] * len(critics))  # lower actions are better
        rows = [[5.0, action, 0, 0, 0, 0] for action in (-0.9, -0.5, 0.7)]  # the first is no demonstration
        return updates.learn(torch.tensor([rows]), 0)["actor_loss"]

    assert actor_loss(4) - actor_loss(0) == pytest.approx(4 * (0.25 + 0) / 2)


@pytest.mark.learns
@pytest.mark.parametrize("algo", ALGOS)
def test_learns_and_its_saved_policy_acts(algo, tmp_path):
    train("toys:LopsidedActions-v0", tmp_path, LEARNS, algo=algo, steps=2400)
    assert her.evaluate(tmp_path, episodes=30)["success_rate"] >= 0.9


def test_a_gaussian_policy_explores_by_its_own_spread():
    agent = agent_for("toys:Point-v0", algo="sac", noise=0, random_actions=0)
    (episode, *_), policy = explored(agent), agent.policy
    assert np.abs(episode.actions - policy.act(episode.observations)[:-1]).mean() > 0.1


def test_a_setting_of_another_algorithm_is_refused():
    with pytest.raises(her.InputError, match="quantiles is not a setting of sac"):
        her.Config("FetchPush-v4", algo="sac", quantiles=5)
