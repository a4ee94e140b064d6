"""The losses that keep a policy near recorded data."""

from torch import Tensor

DATA_WEIGHT = 0.1
_LEAST_ERROR = 0.01  # keeps the pull finite on data without noise


def cloning_loss(action: Tensor, recorded: Tensor, value: Tensor) -> Tensor:
    """It grows with Q, as in TD3+BC (Fujimoto and Gu 2021), so that its weight suits rewards of any size.

    The logarithm holds the policy tightly to actions that it can predict, and loosely to random ones.
    """
    return value.detach().abs().mean() * ((action - recorded).square().mean() + _LEAST_ERROR).log()


def conservative_penalty(values: Tensor, recorded_value: Tensor) -> Tensor:
    """CQL's term [n] (Kumar et al. 2020), from all choices' Q [n, choices] and the recorded choice's [n]."""
    return values.logsumexp(1) - recorded_value
