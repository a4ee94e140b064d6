"""Rigid transforms. Each function also takes batches."""

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

_UNTURNED = np.eye(3)


def pose(position: Any, axes: Any = _UNTURNED) -> np.ndarray:
    matrix = np.zeros((*np.shape(position)[:-1], 4, 4))
    matrix[..., :3, :3], matrix[..., :3, 3], matrix[..., 3, 3] = axes, position, 1
    return matrix


def from_vector(numbers: np.ndarray) -> np.ndarray:
    """From a rotation vector and then a position, as OpenCV has them."""
    return pose(numbers[3:], Rotation.from_rotvec(numbers[:3]).as_matrix())


def as_vector(matrix: np.ndarray) -> np.ndarray:
    return np.concatenate([Rotation.from_matrix(matrix[:3, :3]).as_rotvec(), matrix[:3, 3]])


def moved(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The points [n, 3] of the frame that has this pose, in the frame outside it."""
    return points @ matrix[..., :3, :3].mT + matrix[..., None, :3, 3]


def unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.maximum(np.linalg.norm(vector, axis=-1, keepdims=True), 1e-12)


def facing(normal: Any, up: Any) -> np.ndarray:
    """The axes of a flat picture that faces along `normal`: to its right, to its top, and out of it."""
    right = unit(np.cross(up, normal))
    return np.column_stack([right, np.cross(normal, right), normal])
