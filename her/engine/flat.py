"""Parameters, gradients and Adam's moments, each as one flat buffer."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

_ALIGNMENT = 16  # floats: every parameter starts on a cache line


class FlatParameters:
    """Moves the modules' parameters into `values`, and their gradients into `grads`, module by module."""

    def __init__(self, modules: Sequence[nn.Module], device: torch.device) -> None:
        sizes = [sum(_padded(parameter) for parameter in module.parameters()) for module in modules]
        self.ends = list(itertools.accumulate(sizes))
        self.values = torch.zeros(self.ends[-1], device=device)
        self.grads = torch.zeros_like(self.values)
        start = 0
        for layer in (layer for module in modules for layer in module.modules()):
            for name, old in list(layer.named_parameters(recurse=False)):
                span = slice(start, start + old.numel())
                new = nn.Parameter(self.values[span].view(old.shape).copy_(old.detach()))
                new.grad = self.grads[span].view(old.shape)
                setattr(layer, name, new)
                start += _padded(old)


def _padded(parameter: Tensor) -> int:
    return -(-parameter.numel() // _ALIGNMENT) * _ALIGNMENT


class FlatAdam:
    """Adam in one fused call, for all the modules or only the leading ones.

    It calls the kernel behind `torch.optim.Adam(fused=True)`: that class takes seconds to import.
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
        self.counts[:modules].add_(1)
        values, grads, mean, square = (parts[:modules] for parts in self._parts)
        torch._fused_adam_(
            values, grads, mean, square, [], self._counts[:modules], lr=self.learning_rate,
            beta1=0.9, beta2=0.999, weight_decay=0.0, eps=1e-8, amsgrad=False, maximize=False,
        )  # fmt: skip


def training_tensors(online: FlatParameters, target: FlatParameters, adam: FlatAdam) -> dict[str, Tensor]:
    """What a checkpoint holds of networks with targets."""
    moments = {"adam_mean": adam.mean, "adam_square": adam.square, "adam_steps": adam.counts}
    return {"weights": online.values, "target_weights": target.values} | moments
