"""Running means and standard deviations, identical on all learners."""

import torch
from torch import Tensor

from her.engine.comm import Communicator


class Normaliser:
    def __init__(self, width: int, min_std: float, device: torch.device) -> None:
        # Counts, sums and sums of squares, in float64: float32 loses the spread of an offset input.
        self.moments = torch.zeros(3, width, dtype=torch.float64, device=device)
        self._min_std = min_std

    def update(self, rows: Tensor, group: Communicator) -> None:
        """Takes in every rank's rows [n, width]."""
        rows = rows.double()
        new = torch.stack([torch.ones_like(rows).sum(0), rows.sum(0), rows.square().sum(0)])
        group.mean_(new)
        self.moments.add_(new, alpha=group.size)

    def mean_and_std(self) -> tuple[Tensor, Tensor]:
        count, total, squares = self.moments
        mean = total / count.clamp(min=1)
        std = (squares / count.clamp(min=1) - mean.square()).clamp(min=self._min_std**2).sqrt()
        return mean.float(), torch.where(count > 0, std, 1.0).float()
