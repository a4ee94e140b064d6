"""The update of an actor-critic whose losses autograd differentiates. Subclasses write only the losses."""

import copy
import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from her.agents.hindsight.batches import BatchLayout
from her.agents.hindsight.cloning import cloning_loss
from her.agents.hindsight.settings import HindsightSettings
from her.engine.context import Context
from her.engine.flat import FlatAdam, FlatParameters, training_tensors
from her.engine.graphs import prepared
from her.networks.mlp import Mlp
from her.seeding import Purpose, stream


class Learner:
    def __init__(
        self,
        settings: HindsightSettings,
        layout: BatchLayout,
        context: Context,
        critic_outputs: Sequence[int],
        actor_outputs: int,
        extra: Sequence[Tensor] = (),
    ) -> None:
        """`extra` holds the first values of further parameters, which the actor's loss trains."""
        self.layout, self._settings, self._context = layout, settings, context
        rng, hidden = stream(context.seed, Purpose.WEIGHTS), [settings.hidden_size] * settings.hidden_layers
        pair = layout.input_size + layout.action_size
        self.critics = nn.ModuleList(Mlp([pair, *hidden, outputs], rng) for outputs in critic_outputs)
        self.actor, self.extra = Mlp([layout.input_size, *hidden, actor_outputs], rng), nn.ParameterList(extra)
        self._parts = [self.critics, nn.ModuleList([self.actor, self.extra])]
        self.target_critics, copies = copy.deepcopy(self._parts)
        self.target_actor = copies[0]
        self.online = FlatParameters(self._parts, context.device)
        self.target = FlatParameters([self.target_critics, copies], context.device)
        self.adam = FlatAdam(self.online, settings.learning_rate)

        zeros = functools.partial(torch.zeros, device=context.device)
        self.bounds, self._sums = zeros(2), zeros(3)
        self._batch = zeros(settings.batch_size, layout.width)
        self._noise = zeros(2, settings.batch_size, layout.action_size)
        self._gradients = [prepared(context, self._backward, with_actor) for with_actor in (False, True)]
        self._steps = [prepared(context, self.adam.step, modules) for modules in (1, 2)]

    def critic_loss(self, batch: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the mean Q. `noise` [batch, action] is standard normal."""
        raise NotImplementedError

    def actor_loss(self, batch: Tensor, noise: Tensor) -> Tensor:
        raise NotImplementedError

    def value(self, inputs: Tensor, action: Tensor) -> Tensor:
        """The Q [batch, 1] that the actor climbs."""
        raise NotImplementedError

    def outputs(self, critics: nn.ModuleList, inputs: Tensor, action: Tensor) -> Tensor:
        """All the critics' outputs, side by side."""
        pair = torch.cat([inputs, action], 1)
        return torch.cat([critic(pair) for critic in critics], 1)

    def backed_up(self, batch: Tensor, next_values: Tensor) -> Tensor:
        """Clipped targets, shaped like `next_values` [batch, any]."""
        return (batch[:, self.layout.reward] + batch[:, self.layout.discount] * next_values).clamp(*self.bounds)

    def action_costs(self, batch: Tensor, action: Tensor) -> Tensor:
        """The action penalty, and the cloning loss on the batch's demonstrations."""
        settings = self._settings
        costs = settings.action_penalty * action.square().mean()
        if count := settings.demo_samples:
            inputs, shown = batch[-count:, self.layout.inputs], batch[-count:, self.layout.action]
            with torch.no_grad():
                better = self.value(inputs, shown) > self.value(inputs, action[-count:])
            costs = costs + settings.cloning_weight * cloning_loss(action[-count:], shown, better)
        return costs

    def update(self, batch: Tensor, noise: Tensor, with_actor: bool) -> None:
        self._batch.copy_(batch)
        self._noise.copy_(noise)
        self._gradients[with_actor]()
        self._context.group.mean_(self.online.grads[: self.online.ends[with_actor]])
        self._steps[with_actor]()

    def learn(self, batches: Tensor, done: int) -> dict[str, float]:
        rng = stream(self._context.seed, Purpose.UPDATE, self._context.world.rank, done)
        noises = torch.from_numpy(rng.standard_normal((len(batches), *self._noise.shape), np.float32))
        schedule = self._settings.schedule(done, len(batches))
        for batch, noise, (with_actor, move_targets) in zip(batches, noises.to(batches.device), schedule, strict=True):
            self.update(batch, noise, with_actor)
            if move_targets:
                self.target.values.lerp_(self.online.values, 1 - self._settings.polyak)
        critic_loss, value, actor_loss = self._sums.tolist()
        self._sums.zero_()
        losses = {"critic_loss": critic_loss / len(batches), "mean_q": value / len(batches)}
        actor_updates = sum(with_actor for with_actor, _ in schedule)
        return losses | ({"actor_loss": actor_loss / actor_updates} if actor_updates else {})

    def tensors(self) -> dict[str, Tensor]:
        return training_tensors(self.online, self.target, self.adam)

    def _backward(self, with_actor: bool) -> None:
        critic_parameters, actor_parameters = (list(part.parameters()) for part in self._parts)
        self.online.grads.zero_()
        with torch.enable_grad():  # the caller may have turned it off
            loss, value = self.critic_loss(self._batch, self._noise[0])
            loss.backward(inputs=critic_parameters)
            self._sums[:2] += torch.stack([loss, value]).detach()
            if with_actor:
                loss = self.actor_loss(self._batch, self._noise[1])
                loss.backward(inputs=actor_parameters)
                self._sums[2] += loss.detach()
