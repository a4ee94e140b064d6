"""Stops a run whose numbers are no longer finite, before any of them is saved."""

import math

from torch import Tensor

from her.errors import HerError


def require_finite(losses: dict[str, float], tensors: dict[str, Tensor], updates: int) -> None:
    broken = [name for name, value in losses.items() if not math.isfinite(value)]
    broken = broken or [name for name, tensor in tensors.items() if not tensor.sum().isfinite()]
    if broken:
        raise HerError(
            f"Learning diverged: NaN or infinity in {', '.join(broken)} by update {updates}. Lower "
            "learning_rate or scale the rewards down. Files saved so far are unaffected."
        )
