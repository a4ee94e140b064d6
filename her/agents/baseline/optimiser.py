"""Networks that one loss trains, with Adam, averaged gradients and, if wanted, targets."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from her.engine.context import Context
from her.engine.flat import FlatAdam, FlatParameters


class Optimiser:
    def __init__(
        self,
        networks: Sequence[nn.Module],
        learning_rate: float,
        max_grad_norm: float | None,
        context: Context,
        with_targets: bool = False,
    ) -> None:
        self.targets: list[Any] = copy.deepcopy(list(networks)) if with_targets else []
        self.online = FlatParameters(networks, context.device)
        self._target = FlatParameters(self.targets, context.device) if with_targets else None
        self.adam = FlatAdam(self.online, learning_rate)
        self._parameters = [parameter for network in networks for parameter in network.parameters()]
        self._grads = self.online.grads.tensor_split(self.online.ends[:-1])
        self._limit = max_grad_norm
        self._group = context.group

    def minimise(self, loss: Tensor) -> Tensor:
        """One step, which moves no other network. Returns each network's gradient norm, before clipping."""
        self.online.grads.zero_()
        loss.backward(inputs=self._parameters)
        self._group.mean_(self.online.grads)
        norms = torch.stack([grad.norm() for grad in self._grads])
        if self._limit is not None:
            for grad, factor in zip(self._grads, (self._limit / norms).clamp(max=1), strict=True):
                grad.mul_(factor)
        self.adam.step(len(self._grads))
        return norms

    def move_targets(self, polyak: float) -> None:
        assert self._target
        self._target.values.lerp_(self.online.values, 1 - polyak)

    def tensors(self) -> dict[str, Tensor]:
        """What a checkpoint holds."""
        adam = self.adam.tensors()
        return {"weights": self.online.values} | adam | ({"targets": self._target.values} if self._target else {})
