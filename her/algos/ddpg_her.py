"""DDPG with Hindsight Experience Replay (Andrychowicz et al. 2017; Plappert et al. 2018)."""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from her.engine.context import Context
from her.engine.flat import FlatAdam, FlatParameters
from her.engine.graphs import Captured
from her.envs.task import Task
from her.nets.mlp import Mlp, MlpPass
from her.offpolicy.agent import HindsightAgent
from her.offpolicy.batches import BatchLayout
from her.offpolicy.settings import HindsightSettings
from her.seeding import Purpose, stream
from her.settings import setting
from her.storage import State

_tanh_backward = torch.ops.aten.tanh_backward.grad_input


@dataclass(frozen=True)
class Settings(HindsightSettings):
    hidden_size: int = setting(128, "units in each hidden layer", low=1)
    hidden_layers: int = setting(3, "hidden layers of the actor and of the critic", low=1, high=100)
    learning_rate: float = setting(1e-3, "Adam's step size", above=0)
    action_penalty: float = setting(0.05, "weight of the mean squared action, scaled to [-1, 1]", low=0)
    actor_every: int = setting(2, "critic updates for each actor update", low=1)
    polyak: float = setting(0.95, "share of the target networks that a move keeps", low=0, high=1)
    target_every: int | None = setting(4, "updates between moves of the targets", low=1, unset="cycle")


def build(settings: Settings, task: Task, context: Context, saved: State | None = None) -> HindsightAgent:
    def memory(layout: BatchLayout) -> int:
        units = settings.hidden_size * settings.hidden_layers
        weights = 2 * settings.hidden_size * (units + layout.width)
        return 4 * (6 * weights + 8 * units * settings.batch_size)

    return HindsightAgent(settings, task, context, lambda layout: Learner(settings, layout, context), memory, saved)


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
        networks = (self.critic, self.actor, self.target_critic, self.target_actor)
        self._passes = [MlpPass(network, size) for network in networks]

        def prepared(function: Callable[..., None], argument: int) -> Callable[[], None]:
            call = functools.partial(function, argument)
            return Captured(call, context.world.note) if context.cuda_graphs else call

        # Indexed by whether the actor takes part.
        self.gradients = [prepared(self._gradients, with_actor) for with_actor in (False, True)]
        self._steps = [prepared(self.adam.step, modules) for modules in (1, 2)]

    def losses(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """The critic's and the actor's loss. `_gradients` is their derivative, worked out by hand."""
        layout = self._layout
        inputs, next_inputs = batch[:, layout.inputs], batch[:, layout.next_inputs]
        with torch.no_grad():
            next_value = self.target_critic(torch.cat([next_inputs, self.target_actor(next_inputs).tanh()], 1))
            target = (batch[:, layout.reward] + batch[:, layout.discount] * next_value).clamp(*self.bounds)
        critic_loss = (self.critic(batch[:, layout.pair]) - target).square().mean()
        action = self.actor(inputs).tanh()
        value = self.critic(torch.cat([inputs, action], 1))
        return critic_loss, -value.mean() + self._settings.action_penalty * action.square().mean()

    def update(self, batch: Tensor, with_actor: bool) -> None:
        """Gradients, one allreduce, one optimiser step."""
        self.batch.copy_(batch)
        self.gradients[with_actor]()
        self._group.mean_(self.online.grads[: self.online.ends[with_actor]])
        self._steps[with_actor]()

    def learn(self, batches: Tensor, done: int) -> dict[str, float]:
        settings, actor_updates = self._settings, 0
        for count, batch in enumerate(batches, start=done + 1):
            with_actor = count % settings.actor_every == 0
            self.update(batch, with_actor)
            actor_updates += with_actor
            if count % settings.target_every == 0 if settings.target_every else count == done + len(batches):
                self.target.values.lerp_(self.online.values, 1 - settings.polyak)
        squared_error, value, actor_value = self._sums.mean((1, 2)).tolist()
        penalty = settings.action_penalty * self._squared_actions.mean().item()
        self._sums.zero_()
        self._squared_actions.zero_()
        losses = {"critic_loss": squared_error / len(batches), "mean_q": value / len(batches)}
        return losses | ({"actor_loss": (penalty - actor_value) / actor_updates} if actor_updates else {})

    def tensors(self) -> dict[str, Tensor]:
        moments = {
            "adam_mean": self.adam.mean,
            "adam_square": self.adam.square,
            "adam_steps": self.adam.counts,
        }
        return {"weights": self.online.values, "target_weights": self.target.values} | moments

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
        batch[:, layout.action] = action
        actor_values.add_(critic.forward(batch[:, layout.pair]))
        self._squared_actions.addcmul_(action, action)
        first_layer = critic.backward(self._minus_mean, parameters=False)
        action_weights = self.critic.weights[0].detach()[layout.action]
        penalty = 2 * self._settings.action_penalty / action.numel()
        slope = torch.addmm(action, first_layer, action_weights.T, beta=penalty, out=self._action_slope)
        actor.backward(_tanh_backward(slope, action, grad_input=slope))
