"""Writes a policy as one ONNX graph, from raw observations to actions in the task's units."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from scipy.linalg import block_diag

from her import storage
from her.policies.goal_policy import GoalPolicy
from her.policies.inputs import TINY, rotation_between

FORMAT_VERSION = 1
_OPSET, _IR_VERSION = 17, 8  # old enough for the runtimes on robots


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __call__(self, operation: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Adds a node. An input is an earlier node's name, or a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        name = name or f"{operation}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operation, names, [name], **attributes))
        return name

    def clip(self, value: str, low: Any, high: Any, name: str = "") -> str:
        return self("Min", self("Max", value, np.float32(low)), np.float32(high), name=name)

    def _constant(self, value: Any) -> str:
        array = np.asarray(value, np.int64 if isinstance(value, list) else np.float32)  # lists are indices
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def export(policy: GoalPolicy, out: Path) -> None:
    node, recipe, (low, high) = _Graph(), policy.recipe, policy.action_spec
    observation, achieved, goal = (node("Flatten", key, axis=1) for key in policy.observation_spec.shapes)
    parts = [observation, goal]
    if recipe.goal_input == "difference":
        parts.append(node("Sub", goal, achieved))
    elif recipe.goal_input == "relative":
        parts = [observation, node("Sub", goal, achieved)]
    elif recipe.goal_input == "rotation":
        turn = _rotation(node, achieved, goal)
        parts = [observation, *(_shortened(node, turn, recipe.max_turn) if recipe.max_turn else [turn])]
    elif recipe.goal_input == "pose":
        parts += [node("Gather", node("Sub", goal, achieved), [0, 1, 2], axis=1), _rotation(node, achieved, goal)]
    x = node("Concat", *parts, axis=1)
    if recipe.observation_clip is not None:
        x = node.clip(x, -recipe.observation_clip, recipe.observation_clip)
    x = node("Div", node("Sub", x, policy.mean), policy.std)
    if policy.whitening is not None:
        x = node("MatMul", x, block_diag(policy.whitening, np.eye(len(policy.mean) - len(policy.whitening))))
    x = node.clip(x, -recipe.normalised_clip, recipe.normalised_clip)
    (weight, bias), *later = policy.layers
    x = node("Gemm", x, weight[: len(policy.mean)], bias)
    for weight, bias in later:
        x = node("Gemm", node("Relu", x), weight, bias)
    x = node("Tanh", node("Gather", x, list(range(low.size)), axis=1))
    x = node("Reshape", x, [0, *low.shape])
    node.clip(node("Add", node("Mul", x, (high - low) / 2), (high + low) / 2), low, high, name="action")

    def port(name: str, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])

    inputs = [port(key, shape) for key, shape in policy.observation_spec.shapes.items()]
    graph = helper.make_graph(node.nodes, "policy", inputs, [port("action", low.shape)], node.constants)
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(graph, producer_name="her", opset_imports=opsets, ir_version=_IR_VERSION)
    helper.set_model_props(model, {"format_version": str(FORMAT_VERSION), "origin": json.dumps(policy.origin)})
    onnx.checker.check_model(model, full_check=True)
    with storage.writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
    storage.write_atomically(out, model.SerializeToString())


def _shortened(node: _Graph, turn: str, angle: float) -> list[str]:
    """`inputs.shortened`, as its scalar and its vector part."""
    w, vector = node("Gather", turn, [0], axis=1), node("Gather", turn, [1, 2, 3], axis=1)
    length = node("Add", node("ReduceL2", vector, axes=[1]), TINY)
    scale = node("Where", node("Less", w, np.cos(angle / 2)), node("Div", np.sin(angle / 2), length), 1.0)
    return [node("Max", w, np.cos(angle / 2)), node("Mul", scale, vector)]


def _rotation(node: _Graph, achieved: str, goal: str) -> str:
    """`rotation_between` is bilinear, so it is the 16 products of components times a matrix of signs."""
    first, second = np.divmod(np.arange(16), 4)
    starts, ends = (node("Gather", pose, (3 + i).tolist(), axis=1) for pose, i in ((achieved, first), (goal, second)))
    return node("MatMul", node("Mul", starts, ends), rotation_between(np, np.eye(4)[first], np.eye(4)[second]))
