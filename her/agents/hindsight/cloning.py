"""Behaviour cloning with the Q-filter (Nair et al. 2018)."""

from torch import Tensor


def cloning_loss(action: Tensor, shown: Tensor, shown_is_better: Tensor) -> Tensor:
    """Mean squared distance between actions [n, size], counting only the rows [n, 1] that pass the filter."""
    return ((action - shown).square() * shown_is_better).sum(1).mean()
