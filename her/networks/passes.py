"""A forward and a backward pass through an Mlp, by hand, that allocate nothing."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from her.networks.mlp import Mlp

_relu_backward = torch.ops.aten.threshold_backward.grad_input


def operand(tensor: Tensor) -> Any:
    """What `multiply` takes. On one thread that is a NumPy view, since NumPy's BLAS is tuned for every maker."""
    return tensor.numpy() if tensor.is_cpu and torch.get_num_threads() == 1 else tensor


def multiply(left: Any, right: Any, out: Any, bias: Any = None) -> None:
    """out = left @ right + bias, on operands."""
    if isinstance(out, np.ndarray):
        np.matmul(left, right, out=out)
        if bias is not None:
            out += bias
    elif bias is None:
        torch.mm(left, right, out=out)
    else:
        torch.addmm(bias, left, right, out=out)


class MlpPass:
    """An Mlp's arithmetic, for a fixed batch size. Its buffers and their operands are made once."""

    def __init__(self, mlp: Mlp, batch_size: int) -> None:
        layers: list[Any] = mlp.layers()
        self.weights = [weight.detach() for weight, _ in layers]
        new = self.weights[0].new_empty
        self._outputs = [new(batch_size, size) for size in mlp.sizes[1:]]
        self._slopes = [new(batch_size, size) for size in mlp.sizes[1:-1]]
        self._ones = new(batch_size).fill_(1)
        self._bias_grads = [bias.grad for _, bias in layers]
        self._weight_operands = list(map(operand, self.weights))
        self._bias_operands = [operand(bias.detach()) for _, bias in layers]
        self._grad_operands = [operand(weight.grad) for weight, _ in layers]
        self._slope_operands = list(map(operand, self._slopes))
        self._layer_operands = [None, *map(operand, self._outputs)]  # the latest input, then each layer's output

    def forward(self, x: Tensor) -> Tensor:
        values = self._layer_operands
        values[0] = operand(x)
        for index, out in enumerate(self._outputs):
            multiply(values[index], self._weight_operands[index], values[index + 1], self._bias_operands[index])
            if index < len(self._slopes):
                out.relu_()
        return self._outputs[-1]

    def backward(self, slope: Tensor, parameters: bool = True) -> Tensor:
        """Backpropagates d(loss)/d(output) of the last forward pass, overwriting the parameters' gradients.

        Returns d(loss)/d(the first layer's output).
        """
        values: list[Any] = self._layer_operands
        slope_operand = operand(slope)
        for index in reversed(range(len(self.weights))):
            if parameters:
                multiply(values[index].T, slope_operand, self._grad_operands[index])
                torch.mv(slope.T, self._ones, out=self._bias_grads[index])
            if index > 0:
                multiply(slope_operand, self._weight_operands[index].T, self._slope_operands[index - 1])
                slope = self._slopes[index - 1]
                slope_operand = self._slope_operands[index - 1]
                _relu_backward(slope, self._outputs[index - 1], 0, grad_input=slope)
        return slope
