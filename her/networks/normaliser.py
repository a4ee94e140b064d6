"""Running means and standard deviations, identical on all learners."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from her.engine.comm import Communicator

_ROUNDING = 1e-4  # as a share of a value
_WHITENING_FLOOR = 1e-3  # added to each direction's variance, so that empty ones are not blown up
# How many steps a trained policy's statistics count for. With few, its inputs would drift from what it knows.
_TRAINED_WEIGHT = 100_000
_SMALLEST = 1e-30  # float32 can still divide by it


class Normaliser:
    def __init__(self, width: int, min_std: float | Sequence[float], device: torch.device, whitened: int = 0) -> None:
        """The first `whitened` columns are also decorrelated."""
        # Counts, sums and sums of squares, in float64: float32 loses the spread of an offset input.
        self.moments = torch.zeros(3, width, dtype=torch.float64, device=device)
        self.products = torch.zeros(whitened, whitened, dtype=torch.float64, device=device)
        self._min_variance = torch.tensor(min_std, dtype=torch.float64, device=device).square()

    def update(self, rows: Tensor, group: Communicator) -> None:
        """Takes in every rank's rows [n, width]."""
        rows = rows.double()
        new = torch.stack([torch.ones_like(rows).sum(0), rows.sum(0), rows.square().sum(0)])
        group.mean_(new)
        self.moments.add_(new, alpha=group.size)
        if whitened := len(self.products):
            new = rows[:, :whitened].T @ rows[:, :whitened]
            group.mean_(new)
            self.products.add_(new, alpha=group.size)

    def mean_and_std(self) -> tuple[Tensor, Tensor]:
        count, total, squares = self.moments
        mean = total / count.clamp(min=1)
        # Without a floor of its own, a column still must not have its rounding errors blown up.
        floor = torch.where(self._min_variance > 0, self._min_variance, (_ROUNDING * mean).square())
        std = (squares / count.clamp(min=1) - mean.square()).clamp(min=floor).sqrt()
        return mean.float(), torch.where((count > 0) & (std > _SMALLEST), std, 1.0).float()

    def whitening(self) -> Tensor | None:
        """The matrix that decorrelates the standardised columns while changing them least (ZCA)."""
        if not (size := len(self.products)):
            return None
        count = self.moments[0, 0].clamp(min=1)
        mean = self.moments[1, :size] / count
        std = self.mean_and_std()[1][:size].double()
        correlations = (self.products / count - mean.outer(mean)) / std.outer(std)
        variances, axes = torch.linalg.eigh(correlations)
        matrix = (axes * (variances.clamp(min=0) + _WHITENING_FLOOR).rsqrt()) @ axes.T
        return matrix.float() if self.moments[0, 0] > 0 else torch.eye(size, device=matrix.device)

    def start_from(self, mean: np.ndarray, std: np.ndarray, whitening: np.ndarray | None = None) -> None:
        """Takes over a trained policy's statistics."""
        mean = mean.astype(float)
        std = std.astype(float)
        self.moments.copy_(torch.from_numpy(_TRAINED_WEIGHT * np.stack([np.ones_like(mean), mean, std**2 + mean**2])))
        if whitening is not None:
            size = len(whitening)
            correlations = np.linalg.matrix_power(whitening.astype(float), -2) - _WHITENING_FLOOR * np.eye(size)
            products = correlations * np.outer(std[:size], std[:size]) + np.outer(mean[:size], mean[:size])
            self.products.copy_(torch.from_numpy(_TRAINED_WEIGHT * products))
