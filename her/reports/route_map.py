"""Draws a planner's waypoints beside a video's frame."""

import numpy as np
from PIL import Image, ImageDraw

from her.planners.waypoints import Waypoints
from her.policies.policy import Policy

_MARGIN = 0.08  # of the map's side
LANDMARK, WAYPOINT, ACHIEVED, GOAL = (200, 200, 200), (240, 150, 30), (30, 150, 60), (210, 40, 40)


def planner_of(policy: Policy) -> Waypoints | None:
    """If it has one route to draw."""
    planners = getattr(policy, "planners", ())
    return next((one for one in planners if isinstance(one, Waypoints) and one.goal.parts == 1), None)


def beside(frame: np.ndarray, planner: Waypoints, achieved: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """The frame, and on its right a map along the two axes of the goal on which the landmarks spread most."""
    side = len(frame)
    landmarks = planner.landmarks
    axes = np.resize(np.sort(np.argsort(-np.ptp(landmarks, axis=0))[:2]), 2)
    low, high = landmarks[:, axes].min(0), landmarks[:, axes].max(0)
    scale = (1 - 2 * _MARGIN) * side / (float((high - low).max()) or 1)
    picture = Image.new("RGB", (side, side), "white")
    draw = ImageDraw.Draw(picture)

    def pixels(points: np.ndarray) -> list[tuple[float, float]]:
        return [(side / 2 + x, side / 2 - y) for x, y in scale * (points[:, axes] - (low + high) / 2)]

    def dots(points: np.ndarray, radius: float, colour: tuple[int, int, int]) -> None:
        for x, y in pixels(points):
            draw.ellipse([x - radius, y - radius, x + radius, y + radius], colour)

    route = np.vstack([one for one in (achieved, planner.route(achieved, goal), goal) if one is not None])
    unit = max(side / 160, 1)
    dots(landmarks, unit, LANDMARK)
    draw.line(pixels(route), WAYPOINT, round(unit))
    dots(route[1:-1], 2 * unit, WAYPOINT)
    dots(route[-1:], 3 * unit, GOAL)
    dots(route[:1], 2.5 * unit, ACHIEVED)
    return np.hstack([frame[:, :, :3], np.asarray(picture)])
