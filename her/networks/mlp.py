"""The multi-layer perceptron, and a forward and backward pass through it that allocates nothing."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from her.engine.device import processor_name
from her.policies.policy import Layers

_relu_backward = torch.ops.aten.threshold_backward.grad_input
# torch's MKL is the faster on Intel's processors, but leaves AMD's AVX-512 unused.
_PREFER_NUMPY = "Intel" not in processor_name()


def multiply(left: Tensor, right: Tensor, out: Tensor, bias: Tensor | None = None) -> Tensor:
    """out = left @ right + bias."""
    if not (_PREFER_NUMPY and out.is_cpu and torch.get_num_threads() == 1):
        return torch.mm(left, right, out=out) if bias is None else torch.addmm(bias, left, right, out=out)
    np.matmul(left.numpy(), right.numpy(), out=out.numpy())
    return out if bias is None else out.add_(bias)


def as_arrays(layers: Iterable[tuple[Tensor, Tensor]]) -> Layers:
    """Copies, for a policy."""
    return [(weight.detach().cpu().numpy().copy(), bias.detach().cpu().numpy().copy()) for weight, bias in layers]


class Mlp(nn.Module):
    """Linear layers with ReLU between them. Only a network that no policy copies may change that."""

    def __init__(self, sizes: list[int], rng: np.random.Generator) -> None:
        super().__init__()
        self.sizes, self.activation = sizes, torch.relu
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in itertools.pairwise(sizes):
            limit = np.sqrt(6 / (inputs + outputs))  # Glorot's uniform
            self.weights.append(torch.from_numpy(rng.uniform(-limit, limit, (inputs, outputs))).float())
            self.biases.append(torch.zeros(outputs))

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Each layer's weight [inputs, outputs] and bias."""
        # Iterating a ParameterList takes as long as a small layer's arithmetic.
        return list(zip(self.weights._parameters.values(), self.biases._parameters.values(), strict=True))  # type: ignore[arg-type]

    def arrays(self) -> Layers:
        return as_arrays(self.layers())

    def forward(self, x: Tensor) -> Tensor:
        *hidden, (last_weight, last_bias) = self.layers()
        for weight, bias in hidden:
            x = self.activation(x @ weight + bias)
        return x @ last_weight + last_bias


class MlpPass:
    """An Mlp's arithmetic by hand, for a fixed batch size, in buffers made once."""

    def __init__(self, mlp: Mlp, batch_size: int) -> None:
        layers = mlp.layers()
        self._weights = [weight.detach() for weight, _ in layers]
        self._biases = [bias.detach() for _, bias in layers]
        self._grads: list[tuple[Any, Any]] = [(weight.grad, bias.grad) for weight, bias in layers]
        new = self._weights[0].new_empty
        self._outputs = [new(batch_size, size) for size in mlp.sizes[1:]]
        self._slopes = [new(batch_size, size) for size in mlp.sizes[1:-1]]
        self._ones = new(batch_size).fill_(1)
        self._inputs: list[Tensor] = []

    def forward(self, x: Tensor) -> Tensor:
        self._inputs = []
        for index, out in enumerate(self._outputs):
            self._inputs.append(x)
            x = multiply(x, self._weights[index], out, self._biases[index])
            if index < len(self._slopes):
                x.relu_()
        return x

    def backward(self, slope: Tensor, parameters: bool = True) -> Tensor:
        """Backpropagates d(loss)/d(output) of the last forward pass, overwriting the parameters' gradients.

        Returns d(loss)/d(the first layer's output).
        """
        for index in reversed(range(len(self._weights))):
            if parameters:
                weight_grad, bias_grad = self._grads[index]
                multiply(self._inputs[index].T, slope, weight_grad)
                torch.mv(slope.T, self._ones, out=bias_grad)
            if index > 0:
                slope = multiply(slope, self._weights[index].T, self._slopes[index - 1])
                _relu_backward(slope, self._inputs[index], 0, grad_input=slope)
        return slope
