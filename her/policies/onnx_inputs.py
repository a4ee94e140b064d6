"""A goal policy's inputs, as ONNX nodes. Each function mirrors its namesake in the NumPy code beside this file."""

import functools
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from onnx import TensorProto

from her.policies import contacts, rotations
from her.policies.features import GoalFeatures
from her.policies.history import History
from her.policies.onnx_graph import Graph
from her.policies.planners import NEAREST_WAYPOINT, TINY, Waypoints

_END = 2**31 - 1
_POSITION, _QUATERNION = slice(0, 3), slice(3, 7)


def features(node: Graph, wanted: GoalFeatures, observation: str, achieved: str, goal: str, history: str) -> str:
    parts = _symmetric(node, observation, wanted.symmetry, *wanted.body_spans) if wanted.symmetry else [observation]
    if wanted.contacts:
        parts += _contacts(node, wanted.contacts, observation, achieved)
    if columns := wanted.offset_columns:
        effector = node("Gather", observation, list(columns), axis=1)
        offset = node("Sub", _columns(node, achieved, slice(0, len(columns))), effector)
        parts += [offset, *_magnified(node, offset, wanted.near_distance)]
    parts.append(history)
    for entry in wanted.ignored_goal_entries or ():
        spans = (goal, slice(0, entry)), (achieved, slice(entry, entry + 1)), (goal, slice(entry + 1, _END))
        goal = node("Concat", *(_columns(node, source, span) for source, span in spans), axis=1)
    if wanted.shows_goal:
        parts.append(goal)
    if wanted.shows_turn:
        start, end = (_columns(node, pose, _QUATERNION) for pose in (achieved, goal))
        if wanted.symmetry == "rod":
            turn = _swing_between(node, start, end)
        else:
            turn = _bilinear(node, functools.partial(rotations.rotation_between, np), start, 4, end, 4)
    if wanted.shows_offset:
        offset = node("Sub", goal, achieved)
        offset = _columns(node, offset, _POSITION) if wanted.shows_turn else offset
        offsets = [offset, *_magnified(node, offset, wanted.near_distance)]
        if wanted.place_within:
            shown = node("Greater", _columns(node, turn, slice(0, 1)), np.cos(wanted.place_within / 2))
            offsets = [node("Where", shown, one, 0.0) for one in offsets]
        parts += offsets
    if wanted.shows_turn:
        turn = _shortened(node, turn, wanted.turn_limit) if wanted.turn_limit else turn
        parts.append(turn)
        if wanted.near_turn:
            parts += _magnified(node, node("Sub", turn, np.eye(4)[0]), wanted.near_turn / 2)
    x = node("Concat", *filter(None, parts), axis=1)
    limit = wanted.observation_clip
    return x if limit is None else node.clip(x, -limit, limit)


def next_goals(node: Graph, planner: Waypoints, achieved: str, goal: str) -> str:
    def nearest(points: str) -> str:
        offsets = node("Sub", node("Unsqueeze", points, [1]), planner.landmarks)
        return node("ArgMin", node("ReduceSumSquare", offsets, axes=[2], keepdims=0), axis=1)

    via = node("GatherND", planner.routes, node("Concat", nearest(achieved), nearest(goal), axis=1))
    landmark = node("Gather", planner.landmarks, node("Cast", via, to=TensorProto.INT64))
    last = node("Unsqueeze", node("Less", via, 0.0), [1])
    offsets = node("Sub", node("Where", last, goal, landmark), achieved)
    lengths = node("Max", node("ReduceL2", offsets, axes=[1]), TINY)
    wanted = node(
        "Min", node("Max", lengths, node("Where", last, 0.0, planner.reach * NEAREST_WAYPOINT)), planner.reach
    )
    return node("Add", achieved, node("Mul", offsets, node("Div", wanted, lengths)))


def recall(node: Graph, history: History, reading: str) -> str:
    memory = node.input("memory", (history.memory_size,))
    edges = np.cumsum([0, 1, history.reading_size, history.changes_width]).tolist()
    started, last, changes, actions = (_columns(node, memory, slice(*span)) for span in pairwise([*edges, _END]))
    changes = node("Concat", node("Mul", started, node("Sub", reading, last)), changes, axis=1)
    return node("Concat", _columns(node, changes, slice(0, history.changes_width)), actions, axis=1)


def remember(node: Graph, history: History, recalled: str, reading: str, action: str) -> None:
    changes = _columns(node, recalled, slice(0, history.changes_width))
    actions = node("Concat", action, _columns(node, recalled, slice(history.changes_width, _END)), axis=1)
    actions = _columns(node, actions, slice(0, history.width - history.changes_width))
    started = node("Max", _columns(node, "memory", slice(0, 1)), 1.0)
    node("Concat", started, reading, changes, actions, axis=1, name="next_memory")
    node.output("next_memory", (history.memory_size,), TensorProto.FLOAT)


def _symmetric(
    node: Graph, observation: str, symmetry: rotations.Symmetry, spin_at: slice, quaternion_at: slice
) -> list[str]:
    spans = (
        slice(0, spin_at.start),
        spin_at,
        slice(spin_at.stop, quaternion_at.start),
        quaternion_at,
        slice(quaternion_at.stop, _END),
    )
    before, spin, between, orientation, after = (_columns(node, observation, span) for span in spans)
    axes = _matrices(node, orientation)
    spin = _bilinear(node, lambda a, b: _square(a) @ b[:, :, None], axes, 9, spin, 3)
    if symmetry == "cube":
        cubes = node("Mul", node("Mul", axes, axes), axes)
        attitude = _bilinear(node, lambda a, b: _square(a) @ _square(b).mT, cubes, 9, axes, 9)
    else:
        attitude = _bilinear(node, lambda a, b: a[:, 2::3, None] * b[:, None, 2::3], axes, 9, axes, 9)
    return [before, spin, between, after, attitude]


def _contacts(node: Graph, hand: contacts.Contacts, observation: str, pose: str) -> list[str]:
    places = node("Identity", hand.points)  # [batch, points, 4, 1] after the first hinge
    for hinge, columns in zip(hand.hinges, hand.columns, strict=True):
        angles = node("Unsqueeze", node("Gather", observation, columns.tolist(), axis=1), [2, 3])
        cosine, sine = node("Mul", node("Cos", angles), hinge[:, 1]), node("Mul", node("Sin", angles), hinge[:, 2])
        places = node("MatMul", node("Sum", hinge[:, 0], cosine, sine), places)
    places = node("Slice", node("Squeeze", places, [3]), [0], [3], [2])
    axes = node("Reshape", _matrices(node, _columns(node, pose, _QUATERNION)), [-1, 3, 3])
    offsets = node("Sub", places, node("Unsqueeze", _columns(node, pose, _POSITION), [1]))
    local = node("MatMul", offsets, axes)
    beyond = node("Sub", local, node.clip(local, -hand.core, hand.core))
    outwards = node("MatMul", beyond, node("Transpose", axes, perm=[0, 2, 1]))
    lengths = node("Add", node("ReduceL2", outwards, axes=[2]), rotations.TINY)
    gaps = node("Relu", node("Sub", lengths, hand.radius))
    scale = node("Div", node("Div", gaps, node("Add", gaps, contacts.SOFTENING)), lengths)
    parts = offsets, node("Mul", outwards, scale), node("Exp", node("Div", gaps, -contacts.NEAR))
    return [node("Flatten", part) for part in parts]


def _matrices(node: Graph, turns: str) -> str:
    """Flat, as [batch, 9]."""
    return _bilinear(node, lambda *_: rotations.MATRIX_FORM, turns, 4, turns, 4)


def _swing_between(node: Graph, start: str, end: str) -> str:
    first, second = (_columns(node, _matrices(node, one), slice(2, 9, 3)) for one in (start, end))
    turn = _bilinear(node, lambda a, b: np.column_stack([(a * b).sum(1), np.cross(a, b)]), first, 3, second, 3)
    turn = node("Add", turn, np.eye(4)[0])
    return node("Div", turn, node("Add", node("ReduceL2", turn, axes=[1]), rotations.TINY))


def _shortened(node: Graph, turn: str, angle: float) -> str:
    w, vector = (_columns(node, turn, span) for span in (slice(0, 1), slice(1, 4)))
    length = node("Add", node("ReduceL2", vector, axes=[1]), rotations.TINY)
    scale = node("Where", node("Less", w, np.cos(angle / 2)), node("Div", np.sin(angle / 2), length), 1.0)
    return node("Concat", node("Max", w, np.cos(angle / 2)), node("Mul", scale, vector), axis=1)


def _magnified(node: Graph, offsets: str, scale: float | None) -> list[str]:
    if not scale:
        return []
    lengths = node("Sqrt", node("Add", node("ReduceSumSquare", offsets, axes=[1]), scale**2))
    return [node("Div", offsets, lengths), node("Div", scale, lengths)]


def _bilinear(
    node: Graph, function: Callable[..., np.ndarray], left: str, left_width: int, right: str, right_width: int
) -> str:
    """A function that is linear in each of two rows: their columns' products, times its values on unit rows."""
    first, second = np.divmod(np.arange(left_width * right_width), right_width)
    values = function(np.eye(left_width)[first], np.eye(right_width)[second]).reshape(len(first), -1)
    factors = node("Gather", left, first.tolist(), axis=1), node("Gather", right, second.tolist(), axis=1)
    return node("MatMul", node("Mul", *factors), values)


def _columns(node: Graph, x: str, span: slice) -> str:
    return node("Slice", x, [span.start], [span.stop], [1], [span.step or 1])


def _square(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(-1, 3, 3)
