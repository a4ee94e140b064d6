"""Writes a policy as one ONNX graph, from raw observations to actions in the task's units."""

import io
import itertools
import json
import math
import warnings
from pathlib import Path

import numpy as np
import onnx
from scipy.linalg import block_diag

from her.errors import InputError
from her.formats import storage
from her.policies import onnx_inputs
from her.policies.actions import ActionSpec
from her.policies.adaptive_policy import AdaptivePolicy
from her.policies.convolutions import LAYER_NORM_EPSILON, Encoder
from her.policies.custom_actor import CustomActor
from her.policies.entries import Entry
from her.policies.goal_policy import GoalPolicy, waypoints_of
from her.policies.observations import GOAL_KEYS, NORMALISED_CLIP, ObservationSpec
from her.policies.onnx_graph import OPSET, Graph
from her.policies.pixel_policy import SEEN_KEYS, PixelPolicy
from her.policies.plain_policy import PlainPolicy
from her.policies.policy import Layers, Policy

FORMAT_VERSION = 1


def export(policy: Policy, out: Path) -> None:
    node = Graph()
    if isinstance(policy, GoalPolicy) and policy.features.goal_parts > 1:
        raise InputError(
            "This policy places several objects in turn, and the graph has no nodes for that planner. "
            "It runs with her.load_policy, which needs only NumPy."
        )
    if isinstance(policy, GoalPolicy):
        _goal_actor(node, policy)
    elif isinstance(policy, PlainPolicy):
        _to_task_units(node, _plain_actor(node, policy), policy.action_spec)
    elif isinstance(policy, AdaptivePolicy):
        _adaptive_actor(node, policy)
    else:
        raise InputError(
            f"A policy of {policy.origin.get('algo')} is several networks and their memory, which one graph does not "
            "hold. It runs with her.load_policy, which needs only NumPy."
        )
    model = node.model({"format_version": str(FORMAT_VERSION), "origin": json.dumps(policy.origin)})
    storage.write_atomically(out, model.SerializeToString())


def _goal_actor(node: Graph, policy: GoalPolicy) -> None:
    """If it remembers, the caller hands `next_memory` back as `memory`, which is zeros when an episode starts."""
    width = len(policy.mean)
    reading = history = ""
    if isinstance(policy, PixelPolicy) and policy.estimator:
        x = _estimate(node, policy)
    else:
        encoders = policy.encoders if isinstance(policy, PixelPolicy) else []
        features = [_encoded(node, policy.observation_spec, encoder) for encoder in encoders]
        parts = [_part(node, policy.observation_spec, key) for key in GOAL_KEYS]
        if planner := waypoints_of(policy):
            parts[2] = onnx_inputs.next_goals(node, planner, *parts[1:])
        if policy.remembers:
            reading = node("Concat", *filter(None, parts[:2]), axis=1)
            history = onnx_inputs.recall(node, policy.history, reading)
        x = node("Concat", *features, *([_goal_inputs(node, policy, *parts, history)] if width else []), axis=1)
        width += sum(len(encoder.head[-1][1]) for encoder in encoders)
    if policy.mode:
        x = node("Pad", x, [0, 0, 0, 1], float(policy.mode))
        width += 1
    if policy.custom_actor:
        padded = node("Pad", x, [0, 0, 0, policy.custom_actor.sizes.inputs - width])
        x = node.inline(_traced(policy.custom_actor), padded)
    else:
        (weight, bias), *later = policy.layers
        x = _mlp(node, x, [(weight[:width], bias), *later])
    action = node("Tanh", node("Gather", x, list(range(policy.action_spec.size)), axis=1))
    _to_task_units(node, node("Mul", action, policy.action_range), policy.action_spec)
    if policy.remembers:
        onnx_inputs.remember(node, policy.history, history, reading, action)


def _estimate(node: Graph, policy: PixelPolicy) -> str:
    spec = policy.observation_spec
    limit = policy.features.normalised_clip
    seen = node("Concat", *(_part(node, spec, key) for key in SEEN_KEYS), axis=1)
    seen = node.clip(node("Div", node("Sub", seen, policy.mean[policy.seen]), policy.std[policy.seen]), -limit, limit)
    x = node("Concat", *(_encoded(node, spec, encoder) for encoder in policy.encoders), seen, axis=1)
    return node.clip(_mlp(node, x, policy.estimator), -limit, limit)


def _encoded(node: Graph, spec: ObservationSpec, encoder: Encoder) -> str:
    images = []
    for key in encoder.keys:
        shape = spec.shapes[key]
        x = node.input("/".join(spec.images[key]), shape)
        if len(shape) == 2:
            x = node("Unsqueeze", x, [1])
        images.append(node("Transpose", x, perm=[0, 3, 1, 2]) if len(shape) == 3 and shape[2] <= shape[0] else x)
    x = _convolutions(node, node("Concat", *images, axis=1), encoder.convolutions, encoder.strides)
    ones = np.ones_like(encoder.head[-1][1])
    return node("Tanh", node("LayerNormalization", _mlp(node, x, encoder.head), ones, epsilon=LAYER_NORM_EPSILON))


def _goal_inputs(node: Graph, policy: GoalPolicy, *parts: str) -> str:
    features = policy.features
    x = onnx_inputs.features(node, features, *parts)
    width = len(policy.mean)
    x = node("Div", node("Sub", x, policy.mean), policy.std)
    if policy.whitening is not None:
        x = node("MatMul", x, block_diag(policy.whitening, np.eye(width - len(policy.whitening))))
    return node.clip(x, -features.normalised_clip, features.normalised_clip)


def _plain_actor(node: Graph, policy: PlainPolicy) -> str:
    spec = policy.observation_spec
    if spec.form == "image":
        x = _convolved(node, policy)
    else:
        x = node("Div", node("Sub", _features(node, spec), policy.mean), policy.std)
        x = node.clip(x, -NORMALISED_CLIP, NORMALISED_CLIP)
    x = _mlp(node, x, policy.layers)
    if policy.support:
        logits = node("Reshape", x, [0, policy.action_spec.size, len(policy.support)])
        x = node("MatMul", node("Softmax", logits, axis=2), np.array(policy.support))
    return node("Tanh", x) if policy.squashed else x


def _adaptive_actor(node: Graph, policy: AdaptivePolicy) -> None:
    """`AdaptivePolicy.step`. The caller hands `next_memory` back as `memory`, which is zeros when an episode starts."""
    features = _features(node, policy.observation_spec)
    x = node.clip(node("Div", node("Sub", features, policy.mean), policy.std), -NORMALISED_CLIP, NORMALISED_CLIP)
    memory = node.input("memory", (policy.memory_size,))
    edges = np.cumsum([0, len(policy.mean), policy.action_spec.size, 1]).tolist()
    spans = itertools.pairwise([*edges, policy.memory_size])
    before, action, started, kept = (node("Slice", memory, [start], [end], [1]) for start, end in spans)
    change = node("Div", node("Sub", features, before), policy.change_std)
    record = node("Concat", x, action, node.clip(change, -NORMALISED_CLIP, NORMALISED_CLIP), axis=1)
    window = node("Concat", kept, node("Mul", started, record), axis=1)
    if policy.window_length:
        (input_weight, input_bias), (state_weight, state_bias), *head = policy.context
        steps = node("Transpose", node("Reshape", window, [0, -1, policy.record_size]), perm=[1, 0, 2])
        weights = input_weight.T[None], state_weight.T[None], np.concatenate([input_bias, state_bias])[None]
        outputs = node("LSTM", steps, *weights, hidden_size=len(state_weight))  # [steps, 1, batch, size]
        last = node("Reshape", node("Gather", outputs, [policy.window_length - 1]), [-1, len(state_weight)])
        x = node("Concat", x, _mlp(node, last, head), axis=1)
    x = _mlp(node, x, policy.layers)
    x = node("Hardmax" if policy.action_spec.discrete else "Tanh", x)
    _to_task_units(node, x, policy.action_spec)
    kept = node("Slice", window, [policy.record_size], [policy.memory_size + policy.record_size], [1])
    node("Concat", features, x, node("Max", started, 1.0), kept, axis=1, name="next_memory")
    node.output("next_memory", (policy.memory_size,), onnx.TensorProto.FLOAT)


def _convolved(node: Graph, policy: PlainPolicy) -> str:
    """The input is the latest frames, oldest first."""
    shape = policy.observation_spec.shapes["observation"]
    channels, height, width = policy.observation_spec.feature_shape
    x = node.input("observation", (policy.frames, *shape))
    if len(shape) == 3 and shape[2] <= shape[0]:  # channels last
        x = node("Transpose", x, perm=[0, 1, 4, 2, 3])
    x = node("Reshape", x, [0, policy.frames * channels, height, width])
    return _convolutions(node, x, policy.convolutions, policy.strides)


def _convolutions(node: Graph, images: str, convolutions: Layers, strides: list[int]) -> str:
    x = node("Div", images, 255.0)
    for (weight, bias), stride in zip(convolutions, strides, strict=True):
        x = node("Relu", node("Conv", x, weight, bias, strides=[stride, stride]))
    return node("Flatten", x, axis=1)


def _features(node: Graph, spec: ObservationSpec) -> str:
    """`ObservationSpec.features`."""
    parts = [_part(node, spec, key) for key in spec.shapes]
    if spec.form == "goal":
        parts = [parts[0], parts[2], node("Sub", parts[2], parts[1])]
    return node("Concat", *parts, axis=1)


def _part(node: Graph, spec: ObservationSpec, key: str) -> str:
    """[batch, width], or nothing if it holds only images. A nested entry is an input of its own, named by its path."""
    entries = spec.entries(key)
    return node("Concat", *(_entry(node, entry) for entry in entries), axis=1) if entries else ""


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
