"""Which ids are Fetch and Shadow Hand tasks."""

import gymnasium as gym

from her.robots import upstream

_ROBOT_PACKAGES = ("gymnasium_robotics.envs.fetch.", "gymnasium_robotics.envs.shadow_dexterous_hand.")


def looks_like_robot(env_id: str) -> bool:
    return env_id.startswith(("Fetch", "Hand"))


def needs_mujoco_py(env_id: str) -> bool:
    return "MujocoPy" in str(gym.registry[env_id].entry_point)


def robot_ids() -> list[str]:
    """Every current Fetch and Shadow Hand id."""
    upstream.load_robotics()
    return sorted(
        env_id
        for env_id, spec in gym.registry.items()
        if looks_like_robot(env_id)
        and str(spec.entry_point).startswith(_ROBOT_PACKAGES)
        and not needs_mujoco_py(env_id)
    )
