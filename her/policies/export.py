"""Writes a policy as one ONNX graph, from raw observations to actions in the task's units."""

import io
import json
import math
import warnings
from pathlib import Path

import numpy as np
import onnx
from scipy.linalg import block_diag

from her import storage
from her.errors import InputError
from her.policies.actions import ActionSpec
from her.policies.custom_actor import CustomActor
from her.policies.entries import Entry
from her.policies.goal_policy import GoalPolicy
from her.policies.inputs import TINY, rotation_between
from her.policies.observations import NORMALISED_CLIP, ObservationSpec
from her.policies.onnx_graph import OPSET, Graph
from her.policies.plain_policy import PlainPolicy
from her.policies.policy import Layers, Policy

FORMAT_VERSION = 1


def export(policy: Policy, out: Path) -> None:
    node = Graph()
    if isinstance(policy, GoalPolicy):
        _to_task_units(node, _goal_actor(node, policy), policy.action_spec)
    elif isinstance(policy, PlainPolicy):
        _to_task_units(node, _plain_actor(node, policy), policy.action_spec)
    else:
        raise InputError(
            f"A policy of {policy.origin.get('algo')} is several networks and their memory, which one graph does not "
            "hold. It runs with her.load_policy, which needs only NumPy."
        )
    model = node.model({"format_version": str(FORMAT_VERSION), "origin": json.dumps(policy.origin)})
    storage.write_atomically(out, model.SerializeToString())


def _goal_actor(node: Graph, policy: GoalPolicy) -> str:
    recipe = policy.recipe
    observation, achieved, goal = _parts(node, policy.observation_spec)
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
    width = len(policy.mean)
    if recipe.observation_clip is not None:
        x = node.clip(x, -recipe.observation_clip, recipe.observation_clip)
    x = node("Div", node("Sub", x, policy.mean), policy.std)
    if policy.whitening is not None:
        x = node("MatMul", x, block_diag(policy.whitening, np.eye(width - len(policy.whitening))))
    x = node.clip(x, -recipe.normalised_clip, recipe.normalised_clip)
    if policy.custom_actor:
        padded = node("Pad", x, [0, 0, 0, policy.custom_actor.sizes.inputs - width])
        x = node.inline(_traced(policy.custom_actor), padded)
    else:
        (weight, bias), *later = policy.layers
        x = _mlp(node, x, [(weight[:width], bias), *later])
    return node("Tanh", node("Gather", x, list(range(policy.action_spec.size)), axis=1))


def _plain_actor(node: Graph, policy: PlainPolicy) -> str:
    spec = policy.observation_spec
    if spec.form == "image":
        x = _convolved(node, policy)
    else:
        parts = _parts(node, spec)
        if spec.form == "goal":
            parts = [parts[0], parts[2], node("Sub", parts[2], parts[1])]
        x = node("Div", node("Sub", node("Concat", *parts, axis=1), policy.mean), policy.std)
        x = node.clip(x, -NORMALISED_CLIP, NORMALISED_CLIP)
    x = _mlp(node, x, policy.layers)
    if policy.support:
        logits = node("Reshape", x, [0, policy.action_spec.size, len(policy.support)])
        x = node("MatMul", node("Softmax", logits, axis=2), np.array(policy.support))
    return node("Tanh", x) if policy.squashed else x


def _convolved(node: Graph, policy: PlainPolicy) -> str:
    """The input is the latest frames, oldest first."""
    shape = policy.observation_spec.shapes["observation"]
    channels, height, width = policy.observation_spec.feature_shape
    x = node.input("observation", (policy.frames, *shape))
    if len(shape) == 3 and shape[2] <= shape[0]:  # channels last
        x = node("Transpose", x, perm=[0, 1, 4, 2, 3])
    x = node("Div", node("Reshape", x, [0, policy.frames * channels, height, width]), 255.0)
    for (weight, bias), stride in zip(policy.convolutions, policy.strides, strict=True):
        x = node("Relu", node("Conv", x, weight, bias, strides=[stride, stride]))
    return node("Flatten", x, axis=1)


def _parts(node: Graph, spec: ObservationSpec) -> list[str]:
    """Each part as [batch, width]. A nested entry is an input of its own, named by its path."""
    parts = []
    for key, shape in spec.shapes.items():
        whole = Entry((key,), shape, "float32", (spec.one_hot[key],) if key in spec.one_hot else ())
        parts.append(node("Concat", *(_entry(node, entry) for entry in spec.sources.get(key, [whole])), axis=1))
    return parts


def _entry(node: Graph, entry: Entry) -> str:
    x = node("Flatten", node.input(entry.name, entry.raw_shape), axis=1)
    size = math.prod(entry.shape)
    if entry.frames:
        x = node("Gather", x, list(range((entry.frames - 1) * size, entry.frames * size)), axis=1)
    if not entry.categories:
        return x
    columns = [column for column, (_, count) in enumerate(entry.categories) for _ in range(count)]
    values = np.concatenate([first + np.arange(count) for first, count in entry.categories])
    return node("Cast", node("Equal", node("Gather", x, columns, axis=1), values), to=onnx.TensorProto.FLOAT)


def _mlp(node: Graph, x: str, layers: Layers) -> str:
    for index, (weight, bias) in enumerate(layers):
        x = node("Gemm", node("Relu", x) if index else x, weight, bias)
    return x


def _to_task_units(node: Graph, x: str, action_spec: ActionSpec) -> None:
    low, high = action_spec
    if action_spec.discrete:
        node("Add", node("ArgMax", x, axis=1, keepdims=0), [int(low)], name="action")
        node.output("action", (), onnx.TensorProto.INT64)
    else:
        scaled = node("Add", node("Mul", node("Reshape", x, [0, *low.shape]), (high - low) / 2), (high + low) / 2)
        node.clip(scaled, low, high, name="action")
        node.output("action", low.shape, onnx.TensorProto.FLOAT)


def _traced(actor: CustomActor) -> onnx.ModelProto:
    import torch

    content = io.BytesIO()
    names = {"input_names": ["inputs"], "dynamic_axes": {"inputs": {0: "batch"}}}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # A branch on a tensor's values would be frozen as it went for the example.
            warnings.simplefilter("error", torch.jit.TracerWarning)
            example = (torch.zeros(2, actor.sizes.inputs),)
            # The newer exporter cannot write an opset this old.
            torch.onnx.export(actor.module, example, content, opset_version=OPSET, dynamo=False, **names)  # type: ignore[arg-type]
    except (RuntimeError, torch.jit.TracerWarning) as error:
        raise InputError(
            f"torch cannot export the actor {actor.name}: {error} Build it from operations of ONNX opset {OPSET}, "
            "with torch.where in place of branches."
        ) from error
    return onnx.load_from_string(content.getvalue())


def _shortened(node: Graph, turn: str, angle: float) -> list[str]:
    """`inputs.shortened`, as its scalar and its vector part."""
    w = node("Gather", turn, [0], axis=1)
    vector = node("Gather", turn, [1, 2, 3], axis=1)
    length = node("Add", node("ReduceL2", vector, axes=[1]), TINY)
    scale = node("Where", node("Less", w, np.cos(angle / 2)), node("Div", np.sin(angle / 2), length), 1.0)
    return [node("Max", w, np.cos(angle / 2)), node("Mul", scale, vector)]


def _rotation(node: Graph, achieved: str, goal: str) -> str:
    """`rotation_between` is bilinear, so it is the 16 products of components times a matrix of signs."""
    first, second = np.divmod(np.arange(16), 4)
    starts, ends = (node("Gather", pose, (3 + i).tolist(), axis=1) for pose, i in ((achieved, first), (goal, second)))
    return node("MatMul", node("Mul", starts, ends), rotation_between(np, np.eye(4)[first], np.eye(4)[second]))
