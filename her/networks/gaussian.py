"""The tanh-squashed Gaussian policy of SAC and TQC, and the tuning of its temperature."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from her.policies.goal_policy import LOG_STD_RANGE


def squashed_sample(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Actions [n, size] and their log densities [n, 1], from means and log deviations [n, 2 size]."""
    mean, log_std = outputs.chunk(2, dim=1)
    log_std = log_std.clamp(*LOG_STD_RANGE)
    raw = mean + log_std.exp() * noise
    log_normal = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
    log_slope = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))  # log(1 - tanh^2), safe for large values
    return torch.tanh(raw), (log_normal - log_slope).sum(1, keepdim=True)


def entropy_loss(log_temperature: Tensor, log_density: Tensor, target_entropy: float) -> Tensor:
    """The actor's entropy term, plus a term worth 0 whose gradient steers the entropy to its target."""
    shortfall = (target_entropy + log_density.mean()).detach()
    steering = (log_temperature.detach() - log_temperature) * shortfall
    return log_temperature.detach().exp() * log_density.mean() + steering
