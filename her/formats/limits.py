"""How large an input may be. docs/reference/interface.md states these."""

from typing import Any

CONFIG_BYTES = 2**20
METRICS_BYTES = 64 * 2**20
POLICY_BYTES = 2 * 2**30
POLICY_INPUTS = 2**24  # numbers in one observation
NESTING = 32  # of a config, an observation space, and a file's metadata
CATEGORIES = 10_000  # of a discrete entry of an observation
VIDEO_FRAMES = 1_000_000
VIDEO_WIDTH = 4096
MODEL_BYTES = 256 * 2**20  # an MJCF or URDF file, and its assets together
MODEL_PARTS = 2000  # its bodies, its geoms, and its joints
SHORTEST_TIMESTEP = 1e-5  # seconds
HORIZON = 10_000  # of a task file
PERIOD_STEPS = 10_000  # of its physics, between two actions
EPISODE_STEPS = 1_000_000  # and in an episode
JOINT_SPEED = 20  # radians a second, which is as fast as an industrial wrist
SWEEP_RUNS = 10_000


def too_deep(value: Any, spare: int = 0) -> bool:
    """Whether lists and dicts nest beyond the limit. A file adds some `spare` levels to the settings in it."""
    level = [value]
    for _ in range(NESTING + spare + 1):
        containers = (one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list))
        level = [child for children in containers for child in children]
    return bool(level)
