"""Parameters, gradients and Adam's moments, each as one flat buffer."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

_ALIGNMENT = 16  # floats: every parameter starts on a cache line


class FlatParameters:
    """Moves the modules' parameters into `values`, and their gradients into `grads`, module by module."""

    def __init__(self, modules: Sequence[nn.Module], device: torch.device) -> None:
        sizes = [sum(_padded(parameter) for parameter in module.parameters()) for module in modules]
        self.ends = list(itertools.accumulate(sizes))
        self.values = torch.zeros(self.ends[-1], device=device)
        self.grads = torch.zeros_like(self.values)
        start = 0
        for parameter in (parameter for module in modules for parameter in module.parameters()):
            span = slice(start, start + parameter.numel())
            view = self.values[span].view(parameter.shape).copy_(parameter.detach())
            # The Parameter object is kept, so that weights shared by two layers stay shared.
            if view.is_meta:  # a meta tensor cannot be assigned to `data`
                torch.utils.swap_tensors(parameter, nn.Parameter(view, parameter.requires_grad))
            else:
                parameter.data = view
            parameter.grad = self.grads[span].view(parameter.shape)
            start += _padded(parameter)
        for layer in (layer for module in modules for layer in module.modules()):
            # A user's network may keep a tensor in a plain attribute, which `Module.to` would leave behind.
            plain = [(name, value) for name, value in vars(layer).items() if type(value) is Tensor]
            for name, tensor in [*layer.named_buffers(recurse=False), *plain]:
                setattr(layer, name, tensor.to(device))


def _padded(parameter: Tensor) -> int:
    return -(-parameter.numel() // _ALIGNMENT) * _ALIGNMENT


class FlatAdam:
    """Adam in one fused call, for all the modules or only the leading ones.

    Step counts live on the device, so a CUDA graph can capture the call.
    """

    def __init__(self, parameters: FlatParameters, learning_rate: float) -> None:
        self.mean = torch.zeros_like(parameters.values)
        self.square = torch.zeros_like(parameters.values)
        self.counts = torch.zeros(len(parameters.ends), device=parameters.values.device)
        self.learning_rate = learning_rate
        buffers = (parameters.values, parameters.grads, self.mean, self.square)
        self._parts = [list(buffer.tensor_split(parameters.ends[:-1])) for buffer in buffers]
        self._counts = list(self.counts.unbind())

    def step(self, modules: int) -> None:
        values, grads, mean, square = (parts[:modules] for parts in self._parts)
        adam(
            values, grads, mean, square, [], self._counts[:modules], fused=True, lr=self.learning_rate,
            beta1=0.9, beta2=0.999, weight_decay=0.0, eps=1e-8, amsgrad=False, maximize=False,
        )  # fmt: skip

    def tensors(self) -> dict[str, Tensor]:
        """What a checkpoint holds."""
        return {"adam_mean": self.mean, "adam_square": self.square, "adam_steps": self.counts}


def named_buffers(prefix: str, modules: Sequence[nn.Module]) -> dict[str, Tensor]:
    """The modules' tensors that no gradient trains, such as running statistics."""
    return {f"{prefix}.{name}": buffer for name, buffer in nn.ModuleList(modules).named_buffers()}


def copy_buffers(sources: Sequence[nn.Module], copies: Sequence[nn.Module]) -> None:
    for source, copy in zip(named_buffers("", sources).values(), named_buffers("", copies).values(), strict=True):
        copy.copy_(source)
