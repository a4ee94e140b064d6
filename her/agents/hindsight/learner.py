"""What a hindsight algorithm is written against: its networks, a batch, and the terms that all losses share."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from her.agents.hindsight.settings import HindsightSettings
from her.networks import custom
from her.networks.cloning import cloning_loss
from her.networks.mlp import Mlp
from her.policies.custom_actor import Sizes


class Batch(NamedTuple):
    inputs: Tensor  # [n, inputs], normalised
    action: Tensor  # [n, actions], in [-1, 1]
    next_inputs: Tensor
    reward: Tensor  # [n, 1]
    discount: Tensor  # [n, 1]: gamma, or 0 where the episode ends
    noise: Tensor  # [n, actions], standard normal, and new for each loss


class Learner:
    """A subclass writes `critic_loss` and `actor_loss`. Gradients, targets, MPI and checkpoints are done for it."""

    Settings: ClassVar[type] = HindsightSettings
    stochastic: ClassVar[bool] = False  # the actor also gives a log standard deviation for each action
    # These two hold only for the class that declares them, since a subclass may change the losses.
    capturable: ClassVar[bool]  # the losses keep no state in Python, so a CUDA graph may replay them
    hand_derived: ClassVar[bool]  # `fast_ddpg.py` has their gradients

    def __init_subclass__(cls) -> None:
        cls.capturable, cls.hand_derived = (vars(cls).get(name, False) for name in ("capturable", "hand_derived"))

    def __init__(self, settings: Any, sizes: Sizes, rng: np.random.Generator, device: torch.device) -> None:
        self.settings = settings
        self.device = device
        self.bounds = torch.zeros(2, device=device)  # the range that targets are clipped to
        self.actor_sizes = sizes._replace(outputs=sizes.actions * (1 + self.stochastic))
        critic_sizes = sizes._replace(outputs=self.count_outputs(settings))
        self.critics = nn.ModuleList(self._critic(critic_sizes, rng) for _ in range(self.count_critics(settings)))
        self.actor = self._actor(self.actor_sizes, rng)
        self.extra = nn.ParameterList(self.extra_parameters())
        self.target_critics = copy.deepcopy(self.critics).eval()
        self.target_actor = copy.deepcopy(self.actor).eval()

    @classmethod
    def count_critics(cls, settings: Any) -> int:
        return 1

    @classmethod
    def count_outputs(cls, settings: Any) -> int:
        """Of each critic."""
        return 1

    def extra_parameters(self) -> Sequence[Tensor]:
        """The first values of further parameters, which the actor's loss trains. They become `self.extra`."""
        return []

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss, and the mean Q."""
        raise NotImplementedError

    def actor_loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def value(self, inputs: Tensor, action: Tensor) -> Tensor:
        """The Q [n, 1] that the actor climbs."""
        return self.critics[0](inputs, action)

    def outputs(self, critics: Iterable[nn.Module], inputs: Tensor, action: Tensor) -> Tensor:
        """All the critics' outputs, side by side."""
        shared = action.view_as(action)  # the critics' gradients are summed first, in one fixed order
        return torch.cat([critic(inputs, shared) for critic in critics], 1)

    def backed_up(self, batch: Batch, next_values: Tensor) -> Tensor:
        """Clipped targets, shaped like `next_values` [n, any]."""
        return (batch.reward + batch.discount * next_values).clamp(*self.bounds)

    def action_costs(self, batch: Batch, action: Tensor) -> Tensor:
        """The action penalty, and the cloning losses: offline on all samples, and on demonstrations."""
        costs = self.settings.action_penalty * action.square().mean()
        if self.settings.data_weight:
            with torch.no_grad():
                value = self.value(batch.inputs, batch.action)
            costs = costs + self.settings.data_weight * cloning_loss(action, batch.action, value)
        if count := self.settings.demo_samples:  # the batch's last rows
            inputs = batch.inputs[-count:]
            shown = batch.action[-count:]
            own = action[-count:]
            with torch.no_grad():  # only what the critic prefers is cloned (Nair et al. 2018)
                better = self.value(inputs, shown) > self.value(inputs, own)
            costs = costs + self.settings.cloning_weight * ((own - shown).square() * better).sum(1).mean()
        return costs

    def _critic(self, sizes: Sizes, rng: np.random.Generator) -> nn.Module:
        if self.settings.critic:
            return custom.network("critic", self.settings.critic, self.settings.critic_kwargs, sizes, rng)
        return Mlp([sizes.inputs + sizes.actions, *sizes.hidden, sizes.outputs], rng)

    def _actor(self, sizes: Sizes, rng: np.random.Generator) -> nn.Module:
        if self.settings.actor:
            return custom.network("actor", self.settings.actor, self.settings.actor_kwargs, sizes, rng)
        return Mlp([sizes.inputs, *sizes.hidden, sizes.outputs], rng)
