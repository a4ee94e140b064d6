"""DDPG with Hindsight Experience Replay (Andrychowicz et al. 2017; Plappert et al. 2018)."""

import copy
import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from her.agents.hindsight.agent import HindsightAgent
from her.agents.hindsight.batches import BatchLayout
from her.agents.hindsight.cloning import cloning_loss
from her.agents.hindsight.settings import HindsightSettings
from her.engine.context import Context
from her.engine.flat import FlatAdam, FlatParameters, training_tensors
from her.engine.graphs import prepared
from her.envs.task import Task
from her.networks.mlp import Mlp, MlpPass
from her.seeding import Purpose, stream
from her.storage import State

PRESETS = "hindsight"

_tanh_backward = torch.ops.aten.tanh_backward.grad_input


@dataclass(frozen=True)
class Settings(HindsightSettings):
    pass


def build(settings: Settings, task: Task, context: Context, saved: State | None = None) -> HindsightAgent:
    return HindsightAgent(settings, task, context, lambda layout: Learner(settings, layout, context), saved)


class Learner:
    def __init__(self, settings: Settings, layout: BatchLayout, context: Context) -> None:
        self._settings, self._layout, self._group = settings, layout, context.group
        rng, hidden = stream(context.seed, Purpose.WEIGHTS), [settings.hidden_size] * settings.hidden_layers
        self.critic = Mlp([layout.input_size + layout.action_size, *hidden, 1], rng)
        self.actor = Mlp([layout.input_size, *hidden, layout.action_size], rng)
        self.target_critic, self.target_actor = copy.deepcopy(self.critic), copy.deepcopy(self.actor)
        # The critic comes first, so an update without the actor touches a prefix of each buffer.
        self.online = FlatParameters([self.critic, self.actor], context.device)
        self.target = FlatParameters([self.target_critic, self.target_actor], context.device)
        self.adam = FlatAdam(self.online, settings.learning_rate)

        # Every tensor of an update stays in place: nothing is allocated, and CUDA graphs can replay it.
        zeros = functools.partial(torch.zeros, device=context.device)
        size = settings.batch_size
        self.bounds, self.batch = zeros(2), zeros(size, layout.width)
        self._error, self._action_slope = zeros(size, 1), zeros(size, layout.action_size)
        self._minus_mean = zeros(size, 1).fill_(-1 / size)
        # Per-sample running sums, reduced once a cycle: no update waits for the device.
        self._sums = zeros(3, size, 1)  # squared error, Q of the stored action, Q of the actor's action
        self._squared_actions = zeros(size, layout.action_size)
        self._gap, self._squared_gaps = zeros(2, settings.demo_samples, layout.action_size)
        self._shown_value = zeros(settings.demo_samples, 1)
        networks = (self.critic, self.actor, self.target_critic, self.target_actor)
        self._passes = [MlpPass(network, size) for network in networks]

        # Indexed by whether the actor takes part.
        self.gradients = [prepared(context, self._gradients, with_actor) for with_actor in (False, True)]
        self._steps = [prepared(context, self.adam.step, modules) for modules in (1, 2)]

    def losses(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """The critic's and the actor's loss. `_gradients` is their derivative, worked out by hand."""
        layout, settings = self._layout, self._settings
        inputs, next_inputs = batch[:, layout.inputs], batch[:, layout.next_inputs]
        with torch.no_grad():
            next_value = self.target_critic(torch.cat([next_inputs, self.target_actor(next_inputs).tanh()], 1))
            target = (batch[:, layout.reward] + batch[:, layout.discount] * next_value).clamp(*self.bounds)
        stored_value = self.critic(batch[:, layout.pair])
        action = self.actor(inputs).tanh()
        value = self.critic(torch.cat([inputs, action], 1))
        actor_loss = -value.mean() + settings.action_penalty * action.square().mean()
        if demos := settings.demo_samples:  # the batch's last rows
            rows = (part[-demos:] for part in (action, batch[:, layout.action], stored_value > value))
            actor_loss = actor_loss + settings.cloning_weight * cloning_loss(*rows)
        return (stored_value - target).square().mean(), actor_loss

    def update(self, batch: Tensor, with_actor: bool) -> None:
        """Gradients, one allreduce, one optimiser step."""
        self.batch.copy_(batch)
        self.gradients[with_actor]()
        self._group.mean_(self.online.grads[: self.online.ends[with_actor]])
        self._steps[with_actor]()

    def learn(self, batches: Tensor, done: int) -> dict[str, float]:
        settings, schedule = self._settings, self._settings.schedule(done, len(batches))
        for batch, (with_actor, move_targets) in zip(batches, schedule, strict=True):
            self.update(batch, with_actor)
            if move_targets:
                self.target.values.lerp_(self.online.values, 1 - settings.polyak)
        squared_error, value, actor_value = self._sums.mean((1, 2)).tolist()
        costs = settings.action_penalty * self._squared_actions.mean().item()
        costs += settings.cloning_weight * self._squared_gaps.sum().item() / max(settings.demo_samples, 1)
        for total in (self._sums, self._squared_actions, self._squared_gaps):
            total.zero_()
        losses = {"critic_loss": squared_error / len(batches), "mean_q": value / len(batches)}
        actor_updates = sum(with_actor for with_actor, _ in schedule)
        return losses | ({"actor_loss": (costs - actor_value) / actor_updates} if actor_updates else {})

    def tensors(self) -> dict[str, Tensor]:
        return training_tensors(self.online, self.target, self.adam)

    def _gradients(self, with_actor: bool) -> None:
        layout, batch, size = self._layout, self.batch, len(self.batch)
        critic, actor, target_critic, target_actor = self._passes
        squared_errors, values, actor_values = self._sums

        batch[:, layout.next_action] = target_actor.forward(batch[:, layout.next_inputs]).tanh_()
        target = target_critic.forward(batch[:, layout.next_pair])
        target.mul_(batch[:, layout.discount]).add_(batch[:, layout.reward]).clamp_(*self.bounds)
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
        action_weights = self.critic.weights[0].detach()[layout.action]
        penalty = 2 * self._settings.action_penalty / action.numel()
        slope = torch.addmm(action, first_layer, action_weights.T, beta=penalty, out=self._action_slope)
        if demos:
            gap = self._gap.mul_(self._shown_value.gt_(value[-demos:]))
            self._squared_gaps.addcmul_(gap, gap)
            slope[-demos:].add_(gap, alpha=2 * self._settings.cloning_weight / demos)
        actor.backward(_tanh_backward(slope, action, grad_input=slope))
