"""The maths of one update."""

import inspect
import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import agent_for, explored
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from her.agents.hindsight import fast_ddpg
from her.agents.hindsight.explorers import GaussianNoise
from her.agents.hindsight.layout import BatchLayout
from her.agents.hindsight.learner import Batch
from her.agents.hindsight.updates import Updates
from her.algos.ddpg_her import DdpgHer
from her.bench.update import ByAutograd, PlainCritic, flops, updates_for
from her.engine.comm import Communicator
from her.engine.context import Context
from her.engine.device import thread_limit
from her.networks.normaliser import Normaliser
from her.networks.passes import BfloatPass, multiply, operand
from her.user_code.plugins import name_of


def learner_for(layout, device="cpu", seed=0, **settings):
    return Updates(
        DdpgHer, DdpgHer.Settings(**settings), layout, Context(Communicator(), 1, torch.device(device), seed)
    )


def named(rows, noise=None, layout=BatchLayout(1, 1)):  # noqa: B008
    spans = layout.inputs, layout.action, layout.next_inputs, layout.reward, layout.discount
    return Batch(*(rows[:, span] for span in spans), noise)


def set_layers(network, *layers):
    with torch.no_grad():
        for (weight, bias), (new_weight, new_bias) in zip(network.layers(), layers, strict=True):
            weight.copy_(torch.tensor(new_weight))
            bias.fill_(new_bias)


def test_losses_match_values_worked_out_by_hand():
    updates = learner_for(
        BatchLayout(1, 1), hidden_size=1, hidden_layers=1, batch_size=4, action_penalty=2.0, actor_every=1
    )
    learner = updates.learner
    set_layers(learner.actor, ([[0.0]], 0), ([[0.0]], np.arctanh(0.5)))  # always 0.5
    set_layers(learner.target_actor, ([[0.0]], 0), ([[0.0]], np.arctanh(-0.25)))
    set_layers(learner.critics[0], ([[1.0], [2.0]], 0), ([[-1.0]], 0))  # -relu(s + 2a)
    set_layers(learner.target_critics[0], ([[2.0], [4.0]], 0), ([[-1.0]], 1))  # 1 - relu(2s + 4a)
    learner.bounds.copy_(torch.tensor([-5.0, 0.0]))
    # s, a, s', unused, reward, discount                Q      Q'    target
    batch = torch.tensor(
        [
            [1.0, 0.5, 2.0, 0, -1, 0.5],  #            -2      -2    -2
            [2.0, 1.0, 9.0, 0, -1, 0.5],  #            -4     -16    -9, clipped to -5
            [0.0, -1.0, 0.0, 0, 0, 0.5],  #             0       1    0.5, clipped to 0
            [3.0, 0.0, 9.0, 0, -1, 0.0],  # terminal   -3     -16    -1
        ]
    )
    critic_loss = (0 + 1 + 0 + 4) / 4
    actor_loss = (2 + 3 + 1 + 4) / 4 + 2.0 * 0.25
    assert [learner.critic_loss(named(batch))[0].item(), learner.actor_loss(named(batch)).item()] == pytest.approx(
        [critic_loss, actor_loss]
    )
    reported = updates.learn(batch[None], done=0)
    assert reported == pytest.approx({"critic_loss": critic_loss, "actor_loss": actor_loss, "mean_q": -9 / 4})


@pytest.mark.parametrize("numpy", [False, True])
@given(
    sizes=st.tuples(st.integers(1, 9), st.integers(1, 5), st.integers(3, 20), st.integers(1, 3), st.integers(1, 17)),
    extra=st.sampled_from([{}, {"demos": "some-v0"}, {"critic": "her.bench.update:PlainCritic"}]),
    seed=st.integers(0, 1000),
)
def test_hand_written_gradients_match_autograd(numpy, sizes, extra, seed):
    with mock.patch("her.networks.passes._PREFER_NUMPY", numpy), thread_limit(1):
        compare_with_autograd(sizes, extra, seed)


def compare_with_autograd(sizes, extra, seed):
    inputs, actions, hidden, layers, size = sizes
    layout, generator = BatchLayout(inputs, actions), torch.Generator().manual_seed(seed)
    learner = learner_for(
        layout,
        hidden_size=hidden,
        hidden_layers=layers,
        batch_size=size,
        action_penalty=0.7,
        demo_share=0.5,
        **extra,
    )
    for buffer in (learner.optimiser.online.values, learner.optimiser.target.values):
        buffer.add_(0.2 * torch.randn(buffer.shape, generator=generator))
    assert learner.fast
    ddpg = learner.learner
    ddpg.bounds.copy_(torch.tensor([-1.0, 0.5]))
    batch = torch.randn(size, layout.width, generator=generator)
    networks, rows = (ddpg.critics[0], ddpg.actor), named(batch, layout=layout)
    losses = ddpg.critic_loss(rows)[0], ddpg.actor_loss(rows)
    expected = [torch.autograd.grad(loss, list(net.parameters())) for loss, net in zip(losses, networks, strict=True)]
    learner.update(batch, with_actor=True)
    for network, gradients in zip(networks, expected, strict=True):
        torch.testing.assert_close([p.grad for p in network.parameters()], list(gradients), rtol=1e-3, atol=1e-4)


class NormalisedCritic(PlainCritic):
    def __init__(self, sizes):
        super().__init__(sizes)
        self.layers.insert(1, torch.nn.Sequential(torch.nn.BatchNorm1d(sizes.hidden[0]), torch.nn.Dropout(0.3)))


def test_a_critic_with_state_and_dropout_trains_as_under_autograd_alone():
    layout = BatchLayout(3, 2)
    settings = DdpgHer.Settings(hidden_size=8, batch_size=16, critic=name_of(NormalisedCritic))
    context = Context(Communicator(), 1, torch.device("cpu"), 0)
    mixed, plain = (Updates(kind, settings, layout, context) for kind in (DdpgHer, ByAutograd))
    assert mixed.fast and not plain.fast
    for number, batch in enumerate(torch.randn(3, 16, layout.width, generator=torch.Generator().manual_seed(0))):
        for updates in (mixed, plain):
            updates.learner.bounds.copy_(torch.tensor([-1.0, 1.0]))
            torch.manual_seed(number)
            updates.batch.copy_(batch)
            updates.gradients[True]()
        torch.testing.assert_close(mixed.optimiser.online.grads, plain.optimiser.online.grads)
    torch.testing.assert_close(mixed.tensors(), plain.tensors())


@pytest.mark.parametrize(("threads", "numpy"), [(1, True), (1, False), (2, True)])
def test_products_of_strided_views_land_in_the_given_buffer(threads, numpy, monkeypatch):
    monkeypatch.setattr("her.networks.passes._PREFER_NUMPY", numpy)
    left, right, out = torch.tensor([[1.0, 2, 9], [3, 4, 9]])[:, :2], torch.tensor([[1.0, 10]]).T, torch.zeros(2, 1)
    with thread_limit(threads):
        multiply(*map(operand, (left, right, out)))
        assert out.tolist() == [[21], [43]]
        multiply(*map(operand, (left.T, right, out, torch.tensor([0.5]))))
        assert out.tolist() == [[31.5], [42.5]]
        out = torch.zeros(2, 2)
        multiply(*map(operand, (left, left, out, torch.tensor([0.5, 1]))))
        assert out.tolist() == [[7.5, 11], [15.5, 23]]
        multiply(*map(operand, (left[:, :1], right.T, out)))
        assert out.tolist() == [[1, 10], [3, 30]]


def test_flat_adam_matches_torch_when_the_actor_skips_updates():
    layout = BatchLayout(3, 2)
    learner, twin = (learner_for(layout, hidden_size=8, batch_size=16) for _ in range(2))
    optimisers = [
        torch.optim.Adam(network.parameters(), lr=2e-3) for network in (twin.learner.critics, twin.learner.actor)
    ]
    for count, batch in enumerate(torch.randn(6, 16, layout.width, generator=torch.Generator().manual_seed(0))):
        learner.update(batch, with_actor=count % 2 == 1)
        twin.optimiser.online.grads.copy_(learner.optimiser.online.grads)
        for optimiser in optimisers[: 1 + count % 2]:
            optimiser.step()
    torch.testing.assert_close(learner.optimiser.online.values, twin.optimiser.online.values)
    assert learner.optimiser.adam.counts.tolist() == [6, 3]


@pytest.mark.parametrize(("every", "moves"), [(None, 1), (2, 3), (7, 0)])
def test_targets_move_by_polyak_on_schedule(every, moves):
    layout = BatchLayout(1, 1)
    learner = learner_for(layout, hidden_size=2, batch_size=2, polyak=0.9, target_every=every, learning_rate=1e-20)
    learner.optimiser.online.values.fill_(1)
    learner.optimiser.target.values.fill_(0)
    learner.learn(torch.zeros(6, 2, layout.width), done=0)
    assert learner.optimiser.target.values.unique().tolist() == pytest.approx([1 - 0.9**moves], abs=1e-6)


class Operations(TorchDispatchMode):
    """Records the operations that make a new tensor."""

    def __init__(self):
        super().__init__()
        self.count, self.allocating = 0, []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += 1
        if any(result.alias_info is None for result in operation._schema.returns):
            self.allocating.append(str(operation))
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("demos", [None, "some-v0"])
def test_an_update_stays_on_its_device_and_allocates_nothing(demos):
    # A meta tensor has no values, so anything that would wait for a GPU raises here.
    layout = BatchLayout(5, 2)
    learner = learner_for(layout, "meta", demos=demos)
    batch = torch.zeros(128, layout.width, device="meta")
    with Operations() as seen:
        learner.update(batch, with_actor=True)
        learner.update(batch, with_actor=False)
    assert seen.count > 50
    assert seen.allocating == []


@pytest.mark.parametrize("env", ["FetchPush-v4", "HandManipulatePenRotate-v1"])
def test_robot_replay_and_relabelling_stay_on_the_device(env):
    from her.agents.hindsight.batches import Batches
    from her.replay.rows import Packed
    from her.replay.store import ReplayBuffer

    agent = agent_for(env)
    meta, rng = torch.device("meta"), np.random.default_rng(0)
    store = ReplayBuffer(agent.columns, 100, 10, meta)
    batches = Batches(agent.settings, agent.task, agent.parts, agent.reward_function, store, None)
    batches.take([Packed(np.zeros((11, agent.columns.width), np.float32), [])], rng, Communicator())
    sample = batches.sample(3, rng)
    assert (sample.device, sample.shape) == (meta, (3, 64, agent.parts.layout.width))


def test_the_papers_update_is_0_7_gflop():
    assert flops(updates_for(torch.device("meta"))) == pytest.approx(0.705e9, rel=0.01)


def test_normaliser_accumulates_and_keeps_a_floor():
    normaliser = Normaliser(3, min_std=0.01, device=torch.device("cpu"))
    assert [part.tolist() for part in normaliser.mean_and_std()] == [[0, 0, 0], [1, 1, 1]]
    normaliser.update(torch.tensor([[1.0, 7, 100_000]]), Communicator())
    normaliser.update(torch.tensor([[5.0, 7, 100_001]]), Communicator())
    np.testing.assert_allclose(torch.stack(normaliser.mean_and_std()), [[3, 7, 100_000.5], [2, 0.01, 0.5]], rtol=1e-5)


def test_bfloat16_gives_nearly_the_same_gradients(monkeypatch):
    monkeypatch.setattr("her.agents.hindsight.updates.has_bfloat16", lambda device: True)
    layout = BatchLayout(9, 3)
    batch = torch.randn(64, layout.width, generator=torch.Generator().manual_seed(0))
    settings = {"hidden_size": 64, "batch_size": 64, "learning_rate": 1e-3, "action_penalty": 0.05}
    exact, rounded = (learner_for(layout, bfloat16=on, **settings) for on in (False, True))
    for updates in (exact, rounded):
        updates.learner.bounds.copy_(torch.tensor([-5.0, 0.0]))
        for _ in range(2):  # the second must use the weights that the first left
            updates.update(batch, with_actor=True)
    for network in ("critics", "actor"):
        pairs = zip(*(getattr(one.learner, network).parameters() for one in (exact, rounded)), strict=True)
        assert all(0 < (a.grad - b.grad).norm() < 0.15 * a.grad.norm() for a, b in pairs)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_an_edit_that_a_trial_batch_would_not_show_takes_effect(bfloat16, monkeypatch):
    def actor_loss(self, batch):
        return original(self, batch) * (batch.reward.min() > -100)

    original = DdpgHer.actor_loss
    monkeypatch.setattr(DdpgHer, "actor_loss", actor_loss)
    monkeypatch.setattr("her.agents.hindsight.updates.has_bfloat16", lambda device: True)
    layout = BatchLayout(9, 3)
    updates = learner_for(layout, hidden_size=16, batch_size=32, bfloat16=bfloat16)
    updates.update(torch.full((32, layout.width), -200.0).index_fill(1, torch.arange(9), 0.1), with_actor=True)
    assert not any(parameter.grad.any() for parameter in updates.learner.actor.parameters())


def test_the_fast_pass_is_derived_from_the_losses_as_they_are():
    learner = learner_for(BatchLayout(1, 1), hidden_size=2, batch_size=2).learner
    assert fast_ddpg.losses_checksum(learner) == fast_ddpg._DERIVED_FROM


@pytest.mark.parametrize(("spoilt", "kept"), [(1, True), (99, False)])
def test_one_spoilt_trial_does_not_cost_the_fast_pass(spoilt, kept, monkeypatch):
    gradients, calls = fast_ddpg.FastDdpg.gradients, []

    def off_at_first(self, with_actor):
        calls.append(self._batch.mul_(1.1 if len(calls) < spoilt else 1))
        gradients(self, with_actor)

    monkeypatch.setattr(fast_ddpg.FastDdpg, "gradients", off_at_first)
    assert bool(learner_for(BatchLayout(9, 3), hidden_size=16, batch_size=32).fast) == kept


def test_comments_and_layout_do_not_cost_the_fast_pass(tmp_path):
    source = Path(inspect.getfile(DdpgHer)).read_text()
    edited = source.replace("-> Tensor:\n", '-> Tensor:\n        """Mine."""\n\n        # A note.\n')
    (tmp_path / "edited.py").write_text(edited)
    kind = runpy.run_path(str(tmp_path / "edited.py"))["DdpgHer"]
    assert edited != source
    assert updates_for(torch.device("cpu"), kind=kind).fast
    assert not updates_for(torch.device("cpu"), kind=type("Mine", (kind,), {})).fast


def test_a_bfloat16_pass_that_is_wrong_is_not_used(monkeypatch, capsys):
    backward = BfloatPass.backward
    monkeypatch.setattr(BfloatPass, "backward", lambda self, slope, **options: backward(self, -slope, **options))
    monkeypatch.setattr("her.agents.hindsight.updates.has_bfloat16", lambda device: True)
    layout = BatchLayout(9, 3)
    both = [learner_for(layout, hidden_size=16, batch_size=32, bfloat16=on) for on in (False, True)]
    for updates in both:
        updates.update(torch.ones(32, layout.width), with_actor=True)
    assert torch.equal(both[0].optimiser.online.values, both[1].optimiser.online.values)
    assert "stay in float32" in capsys.readouterr().err


def test_bfloat16_is_not_emulated(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": False})
    layout = BatchLayout(9, 3)
    both = [learner_for(layout, batch_size=8, bfloat16=on) for on in (False, True)]
    for updates in both:
        updates.update(torch.ones(8, layout.width), with_actor=True)
    assert torch.equal(both[0].optimiser.online.values, both[1].optimiser.online.values)


@pytest.mark.parametrize(("half_life", "share"), [("off", 1), (500, 0.25)])
def test_the_noise_halves_in_its_half_life(half_life, share):
    agent = agent_for("FetchReach-v4", noise=0.1, random_actions=0, noise_half_life=half_life)
    agent.steps = 1000
    noise = [
        one.actions - agent.exploring_policy.act({key: rows[:-1] for key, rows in one.observations.items()})
        for one in explored(agent)
    ]
    assert np.std(noise) == pytest.approx(0.1 * share, rel=0.1)


def test_exploration_mixes_noise_and_whole_random_actions():
    def explore(actions, deviation, random_share, rng):
        return GaussianNoise(deviation, random_share)(actions, None, rng)

    rng, actions = np.random.default_rng(0), np.full((20_000, 2), 0.5)
    assert explore(actions, 0.1, 0, rng).std() == pytest.approx(0.1, rel=0.03)
    assert explore(actions, 5, 0, rng).max() == 1
    changed = explore(actions, 0, 0.3, rng) != 0.5
    assert changed.mean() == pytest.approx(0.3, abs=0.01)
    assert (changed[:, 0] == changed[:, 1]).all()
