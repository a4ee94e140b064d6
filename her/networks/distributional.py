"""Losses for critics that predict a distribution of returns."""

import torch
from torch import Tensor
from torch.nn import functional


def quantile_loss(predicted: Tensor, levels: Tensor, targets: Tensor) -> Tensor:
    """The quantile Huber loss of predictions [n, p] for the levels [p], over all targets [n, t]."""
    predicted, targets = torch.broadcast_tensors(predicted[:, :, None], targets[:, None, :])
    weights = torch.where(targets < predicted, 1 - levels[:, None], levels[:, None])
    return (weights * functional.huber_loss(predicted, targets, reduction="none")).mean()


def projected(values: Tensor, masses: Tensor, support: Tensor) -> Tensor:
    """Shares each mass [n, m] between the two atoms around its value [n, m], which keeps the mean. [n, atoms]."""
    last = len(support) - 1
    place = ((values - support[0]) / (support[1] - support[0])).clamp(0, last).nan_to_num()
    below = place.floor().clamp(max=last - 1)
    above_share = place - below
    result = masses.new_zeros(len(masses), len(support))
    result.scatter_add_(1, below.long(), masses * (1 - above_share))
    return result.scatter_add_(1, below.long() + 1, masses * above_share)
