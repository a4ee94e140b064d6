"""Quaternions [n, 4], with w first, and what a symmetric object's dynamics depend on. `xp` is numpy or torch."""

import math
from typing import Any, Literal

import numpy as np

from her.arrays import like

Symmetry = Literal["cube", "spheroid", "rod"]
TINY = 1e-9  # a whole turn has no axis


def rotation_between(xp: Any, start: Any, end: Any) -> Any:
    """The turns from `start` to `end`: end * conjugate(start)."""
    (w, x, y, z), (a, b, c, d) = ([one[:, entry] for entry in range(4)] for one in (start, end))
    return xp.stack(
        [
            a * w + b * x + c * y + d * z,
            b * w - a * x + d * y - c * z,
            c * w - a * y + b * z - d * x,
            d * w - a * z + c * x - b * y,
        ],
        axis=1,
    )


def swing_between(xp: Any, start: Any, end: Any) -> Any:
    """The shortest turns that take the z axis of `start` to that of `end`."""
    (x, y, z), (a, b, c) = ([axes[:, row, 2] for row in range(3)] for axes in map(matrices, (start, end)))
    turns = xp.stack([1 + a * x + b * y + c * z, c * y - b * z, a * z - c * x, b * x - a * y], axis=1)
    return turns / (xp.sqrt((turns * turns).sum(1))[:, None] + TINY)


def turned(xp: Any, start: Any, turns: Any) -> Any:
    """Where these turns lead: turns * start."""
    return rotation_between(xp, xp.concatenate([start[:, :1], -start[:, 1:]], axis=1), turns)


def shortened(xp: Any, turns: Any, angle: float) -> Any:
    """The turns about the same axes, by no more than this angle."""
    w = turns[:, :1]
    vector = turns[:, 1:]
    length = xp.sqrt((vector * vector).sum(1)[:, None]) + TINY
    scale = xp.where(w < math.cos(angle / 2), math.sin(angle / 2) / length, 1)
    return xp.concatenate([xp.clip(w, math.cos(angle / 2), None), scale * vector], axis=1)


def _matrix_form() -> np.ndarray:
    w, v = np.eye(4)[0], np.eye(4)[1:]
    cross = np.cross(np.eye(3)[:, None], np.eye(3))  # Levi-Civita's symbol
    # R = (w² - v·v) I + 2 v vᵀ + 2 w [v]ₓ
    form = np.einsum("ab,ij->abij", np.outer(w, w) - v.T @ v, np.eye(3)) + 2 * np.einsum("ia,jb->abij", v, v)
    return (form - 2 * np.einsum("a,kb,ijk->abij", w, v, cross)).reshape(16, 9)


_MATRIX_FORM = _matrix_form().astype(np.float32)  # from a quaternion's products with itself to its rotation matrix


def matrices(turns: Any) -> Any:
    """[n, 3, 3], whose columns are the body's axes."""
    return ((turns[:, :, None] * turns[:, None]).reshape(-1, 16) @ like(turns, _MATRIX_FORM)).reshape(-1, 3, 3)


def attitude(axes: Any, symmetry: Symmetry) -> Any:
    """[n, 9]: smooth in the matrices `axes`, and the same just where the object looks the same."""
    if symmetry == "cube":  # fourth moments of its axes, since the second ones are constant
        return ((axes * axes * axes)[:, :, None] * axes[:, None]).sum(3).reshape(-1, 9)
    return (axes[:, :, None, 2] * axes[:, None, :, 2]).reshape(-1, 9)
