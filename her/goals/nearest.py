"""Distances between two sets of points."""

from typing import Any

import numpy as np


def nearest(landmarks: Any, points: Any) -> Any:
    return squared_distances(landmarks, points).argmin(1)


def squared_distances(landmarks: Any, points: Any) -> Any:
    """[points, landmarks]."""
    # Both are centred, so that large coordinates lose no precision.
    origin = landmarks[0].astype(np.float64) if isinstance(landmarks, np.ndarray) else landmarks[0]
    landmarks, points = landmarks - origin, points - origin
    return (points * points).sum(1)[:, None] - 2 * points @ landmarks.T + (landmarks * landmarks).sum(1)
