"""DDPG's gradients by hand, which spares autograd's overhead. Only a user's critic is left to autograd.

It runs only for the code that it was derived from, and only if it reproduces that code's gradients on a trial batch.
"""

import ast
import inspect
import textwrap
import zlib
from typing import Any, Self

import torch
from torch import Tensor

from her.agents.hindsight.layout import BatchLayout
from her.agents.hindsight.learner import Learner
from her.networks.mlp import Mlp
from her.networks.passes import AutogradPass, BfloatPass, MlpPass

_tanh_backward = torch.ops.aten.tanh_backward.grad_input
# A trial batch cannot show an edit that acts rarely, weakly or late, so the losses' statements are compared too.
# After changing a loss, make the same change in `gradients`, and then put the new `losses_checksum` here.
_DERIVED_FROM = 2531966055
_LOSS_METHODS = ("critic_loss", "actor_loss", "value", "backed_up", "action_costs")


def losses_checksum(learner: Learner) -> int | None:
    """Comments, docstrings and layout make no difference. It is None if some of the code has no source to read."""
    methods = [*(getattr(learner, name) for name in _LOSS_METHODS), learner.actor.forward]
    try:
        functions: list[Any] = [ast.parse(textwrap.dedent(inspect.getsource(one.__code__))).body[0] for one in methods]
        statements = [line for one in functions for line in one.body[bool(ast.get_docstring(one)) :]]
    except (AttributeError, OSError, SyntaxError, TypeError):
        return None
    return zlib.crc32("".join(map(ast.unparse, statements)).encode())


class FastDdpg:
    @classmethod
    def for_networks(cls, learner: Learner, layout: BatchLayout, batch: Tensor) -> Self | None:
        """A user's learner never qualifies, nor do losses that were edited."""
        settings = learner.settings
        # Demonstrations call the critic more often than this pass does, which a critic with state would notice.
        plain = type(learner.actor) is Mlp and len(learner.critics) == 1 and not (settings.critic and settings.demos)
        known = losses_checksum(learner) == _DERIVED_FROM and not settings.data_weight
        return cls(learner, layout, batch) if learner.hand_derived and plain and known else None

    def __init__(self, learner: Learner, layout: BatchLayout, batch: Tensor, bfloat16: bool = False) -> None:
        """`batch` is where each update's samples will be. The pass overwrites its actions."""
        self._settings = learner.settings
        self._bounds = learner.bounds
        self._layout = layout
        self._batch = batch
        size = len(batch)
        shown = learner.settings.demo_samples
        zeros = batch.new_zeros
        kind = BfloatPass if bfloat16 else MlpPass
        actors: list[Any] = [learner.actor, learner.target_actor]
        critics: list[Any] = [learner.critics[0], learner.target_critics[0]]
        self._passes: list[Any] = [kind(actor, size) for actor in actors]
        if learner.settings.critic:
            self._passes += [AutogradPass(critic, layout.input_size, critic is critics[0]) for critic in critics]
            self._action_weights = torch.eye(layout.action_size, device=batch.device)
        else:
            self._passes += [kind(critic, size) for critic in critics]
            self._action_weights = self._passes[2].weights[0][layout.action]
        self._error = zeros(size, 1)
        self._action_slope = zeros(size, layout.action_size)
        self._minus_mean = zeros(size, 1).fill_(-1 / size)
        # Per-sample running sums, reduced once a cycle: no update waits for the device.
        self._sums = zeros(3, size, 1)  # squared error, Q of the stored action, Q of the actor's action
        self._squared_actions = zeros(size, layout.action_size)
        self._gap, self._squared_gaps = zeros(2, shown, layout.action_size)
        self._shown_value = zeros(shown, 1)

    def take_sums(self) -> list[float]:
        """The critic's loss, Q and the actor's loss, each summed over the updates since the last call."""
        settings = self._settings
        squared_error, value, actor_value = self._sums.mean((1, 2)).tolist()
        costs = settings.action_penalty * self._squared_actions.mean().item()
        costs += settings.cloning_weight * self._squared_gaps.sum().item() / max(settings.demo_samples, 1)
        for total in (self._sums, self._squared_actions, self._squared_gaps):
            total.zero_()
        return [squared_error, value, costs - actor_value]

    def gradients(self, with_actor: bool) -> None:
        layout = self._layout
        batch = self._batch
        size = len(self._batch)
        actor, target_actor, critic, target_critic = self._passes
        squared_errors, values, actor_values = self._sums

        batch[:, layout.next_action] = target_actor.forward(batch[:, layout.next_inputs]).tanh_()
        target = target_critic.forward(batch[:, layout.next_pair])
        target.mul_(batch[:, layout.discount]).add_(batch[:, layout.reward]).clamp_(*self._bounds)
        value = critic.forward(batch[:, layout.pair])
        error = torch.sub(value, target, out=self._error)
        squared_errors.addcmul_(error, error)
        values.add_(value)
        critic.backward(error.mul_(2 / size))
        if not with_actor:
            return

        action = actor.forward(batch[:, layout.inputs]).tanh_()
        if demos := self._settings.demo_samples:  # kept before the actor's pass overwrites them
            torch.sub(action[-demos:], batch[-demos:, layout.action], out=self._gap)
            self._shown_value.copy_(value[-demos:])
        batch[:, layout.action] = action
        value = critic.forward(batch[:, layout.pair])
        actor_values.add_(value)
        self._squared_actions.addcmul_(action, action)
        first_layer = critic.backward(self._minus_mean, parameters=False)
        penalty = 2 * self._settings.action_penalty / action.numel()
        slope = torch.addmm(action, first_layer, self._action_weights.T, beta=penalty, out=self._action_slope)
        if demos:
            gap = self._gap.mul_(self._shown_value.gt_(value[-demos:]))
            self._squared_gaps.addcmul_(gap, gap)
            slope[-demos:].add_(gap, alpha=2 * self._settings.cloning_weight / demos)
        actor.backward(_tanh_backward(slope, action, grad_input=slope))
