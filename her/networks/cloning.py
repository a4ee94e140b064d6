"""The losses that keep a policy near recorded data."""

from torch import Tensor

DATA_WEIGHT = 0.4  # TD3+BC's, as 1 / alpha


def cloning_loss(action: Tensor, recorded: Tensor, value: Tensor) -> Tensor:
    """TD3+BC's term (Fujimoto and Gu 2021). It grows with Q, so that its weight suits rewards of any size."""
    return value.detach().abs().mean() * (action - recorded).square().mean()


def conservative_penalty(values: Tensor, recorded_value: Tensor) -> Tensor:
    """CQL's term [n] (Kumar et al. 2020), from all choices' Q [n, choices] and the recorded choice's [n]."""
    return values.logsumexp(1) - recorded_value
