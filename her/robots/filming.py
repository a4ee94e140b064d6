"""How to film the robots."""

from typing import Any

import numpy as np

# The stock camera leaves the block a few pixels wide.
_CLOSE_UP = {"distance": 1.3, "azimuth": 150.0, "elevation": -22.0, "lookat": np.array([1.3, 0.75, 0.58])}


def view(robot_id: str, size: int | None) -> dict[str, Any]:
    """Arguments for the task. Drawing at the wanted size is faster than shrinking."""
    arguments: dict[str, Any] = {"width": size, "height": size} if size else {}
    if robot_id.startswith(("FetchReach", "FetchPush", "FetchPickAndPlace")):
        arguments["default_camera_config"] = _CLOSE_UP
    return arguments
