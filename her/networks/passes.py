"""A forward and a backward pass through a network. Those of an Mlp are by hand, and reuse their buffers."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from her.engine.device import processor_name
from her.networks.mlp import Mlp

_relu_backward = torch.ops.aten.threshold_backward.grad_input
# torch's MKL is the faster BLAS, except that it uses AVX-512 on Intel's processors alone.
_PREFER_NUMPY = torch.backends.cpu.get_cpu_capability() != "AVX2" and "Intel" not in processor_name()
_FEW_COLUMNS = 12  # MKL makes such a product, as for an actor's last layer, several times faster as its transpose


def operand(tensor: Tensor) -> Any:
    """What `multiply` takes: a NumPy view where NumPy's BLAS is the faster, else the tensor."""
    return tensor.numpy() if _PREFER_NUMPY and tensor.is_cpu and torch.get_num_threads() == 1 else tensor


def multiply(left: Any, right: Any, out: Any, bias: Any = None) -> None:
    """out = left @ right + bias, on operands."""
    if isinstance(out, np.ndarray):
        # matmul does not give BLAS an outer product, as behind a critic's one output, and takes ten times as long.
        (np.dot if len(right) == 1 else np.matmul)(left, right, out=out)
        if bias is not None:
            out += bias
    elif out.is_cpu and 1 < out.shape[1] < _FEW_COLUMNS:
        out.copy_(torch.mm(right.T, left.T).T)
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
        self._biases = [bias.detach() for _, bias in layers]
        self._bias_grads = [bias.grad for _, bias in layers]
        self._weight_operands = list(map(operand, self.weights))
        self._last_bias = operand(self._biases[-1])
        self._grad_operands = [operand(weight.grad) for weight, _ in layers]
        self._slope_operands = list(map(operand, self._slopes))
        self._layer_operands = [None, *map(operand, self._outputs)]  # the latest input, then each layer's output

    def forward(self, x: Tensor) -> Tensor:
        values = self._layer_operands
        values[0] = operand(x)
        for index, out in enumerate(self._outputs[:-1]):
            product = values[index], self._weight_operands[index], values[index + 1]
            if isinstance(values[0], np.ndarray):  # NumPy's product takes no bias, so the ReLU's pass adds it
                multiply(*product)
                torch._add_relu_(out, self._biases[index])
            else:
                multiply(*product, self._biases[index])
                out.relu_()
        multiply(values[-2], self._weight_operands[-1], values[-1], self._last_bias)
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


class BfloatPass:
    """The same, with the hidden layers' products in bfloat16.

    Weights and Adam stay in float32. So does the last layer, since Q needs more than bfloat16's two digits.
    """

    def __init__(self, mlp: Mlp, batch_size: int) -> None:
        layers: list[Any] = mlp.layers()
        *self._hidden, self._last = [(weight.detach(), bias.detach()) for weight, bias in layers]
        *self._hidden_grads, self._last_grads = [(weight.grad, bias.grad) for weight, bias in layers]
        self.weights = [weight for weight, _ in (*self._hidden, self._last)]
        new = functools.partial(self._last[0].new_empty, dtype=torch.bfloat16)
        self._rounded = [(new(weight.shape), new(bias.shape)) for weight, bias in self._hidden]
        self._grads = [new(weight.shape) for weight, _ in self._hidden]
        self._values = [new(batch_size, size) for size in mlp.sizes[:-1]]  # the input, then each hidden layer's output
        self._slopes = [new(batch_size, size) for size in mlp.sizes[1:-1]]
        self._top, self._top_slope = self._last[0].new_empty(2, batch_size, mlp.sizes[-2])
        self._output = self._last[0].new_empty(batch_size, mlp.sizes[-1])

    def forward(self, x: Tensor) -> Tensor:
        self._values[0].copy_(x)
        for index, (weight, bias) in enumerate(self._rounded):
            weight.copy_(self._hidden[index][0])
            bias.copy_(self._hidden[index][1])
            torch.mm(self._values[index], weight, out=self._values[index + 1]).add_(bias).relu_()
        weight, bias = self._last
        return torch.addmm(bias, self._top.copy_(self._values[-1]), weight, out=self._output)

    def backward(self, slope: Tensor, parameters: bool = True) -> Tensor:
        if parameters:
            torch.mm(self._top.T, slope, out=self._last_grads[0])
            torch.sum(slope, 0, out=self._last_grads[1])
        slope = self._slopes[-1].copy_(torch.mm(slope, self._last[0].T, out=self._top_slope))
        for index in reversed(range(len(self._hidden))):
            _relu_backward(slope, self._values[index + 1], 0, grad_input=slope)
            if parameters:
                weight_grad, bias_grad = self._hidden_grads[index]
                weight_grad.copy_(torch.mm(self._values[index].T, slope, out=self._grads[index]))
                bias_grad.copy_(slope.sum(0))
            if index > 0:
                slope = torch.mm(slope, self._rounded[index][0].T, out=self._slopes[index - 1])
        return self._top_slope.copy_(slope)


class AutogradPass:
    """The same calls for any critic. Its `backward` gives the slope at the actions, since it has no first layer."""

    def __init__(self, critic: nn.Module, inputs: int, trained: bool) -> None:
        self._critic = critic
        self._inputs = inputs
        self._trained = trained
        self._parameters = [parameter for parameter in critic.parameters() if parameter.requires_grad]
        self._grads = [parameter.grad for parameter in self._parameters if parameter.grad is not None]

    def forward(self, x: Tensor) -> Tensor:
        self._actions = x[:, self._inputs :].requires_grad_(self._trained)
        with torch.set_grad_enabled(self._trained):
            self._output = self._critic(x[:, : self._inputs], self._actions)
        return self._output.detach().clone()  # the caller works in place

    def backward(self, slope: Tensor, parameters: bool = True) -> Tensor:
        if not parameters:
            return torch.autograd.grad(self._output, self._actions, slope, materialize_grads=True)[0]
        for grad in self._grads:
            grad.zero_()
        self._output.backward(slope, inputs=self._parameters)
        return slope
