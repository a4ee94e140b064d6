"""When MuJoCo finds a simulation unstable, it resets it and carries on. Only a count of warnings shows that."""

from typing import Any

_KINDS = ("mjWARN_BADQPOS", "mjWARN_BADQVEL", "mjWARN_BADQACC")


def take_warnings(data: Any) -> bool:
    """Whether `data` is an MjData with such warnings. They are cleared."""
    if type(data).__name__ != "MjData":
        return False
    import mujoco

    warnings = [data.warning[int(getattr(mujoco.mjtWarning, kind))] for kind in _KINDS]
    found = any(warning.number for warning in warnings)
    for warning in warnings:
        warning.number = 0
    return found
