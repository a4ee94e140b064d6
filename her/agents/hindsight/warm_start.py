"""Starts a learner from a trained policy."""

import numpy as np
import torch

from her.agents.hindsight.settings import HindsightSettings
from her.agents.hindsight.trainer import Learner
from her.errors import InputError
from her.networks.normaliser import Normaliser, mean_products
from her.policies.goal_policy import GoalPolicy
from her.policies.inputs import InputRecipe

# How many steps the policy's statistics count for. With few, its inputs would drift from what it knows.
_NORMALISER_WEIGHT = 100_000


def require_same_network(policy: GoalPolicy, settings: HindsightSettings, recipe: InputRecipe) -> None:
    theirs = {"hidden_size": len(policy.layers[0][1]), "hidden_layers": len(policy.layers) - 1} | vars(policy.recipe)
    ours = {"hidden_size": settings.hidden_size, "hidden_layers": settings.hidden_layers} | vars(recipe)
    theirs["whiten"], ours["whiten"] = policy.whitening is not None, settings.whiten
    if differing := [name for name in ours if ours[name] != theirs[name]]:
        flags = " ".join(f"--{name.replace('_', '-')} {theirs[name] or 'off'}" for name in differing)
        raise InputError(f"The policy in init_from has another network than this run. To match it, add {flags}")


def warm_start(learner: Learner, normaliser: Normaliser, policy: GoalPolicy) -> None:
    """Copies the actor and the normaliser. Inputs and outputs that only one side has serve exploration."""
    with torch.no_grad():
        for own, trained in zip(learner.actor.layers(), policy.layers, strict=True):
            for parameter, array in zip(own, trained, strict=True):
                shared = tuple(slice(min(sizes)) for sizes in zip(parameter.shape, array.shape, strict=True))
                parameter[shared] = torch.from_numpy(array[shared]).to(parameter.device)
    tensors = learner.tensors()
    tensors["target_weights"].copy_(tensors["weights"])
    mean, std = policy.mean.astype(float), policy.std.astype(float)
    moments = _NORMALISER_WEIGHT * np.stack([np.ones_like(mean), mean, std**2 + mean**2])
    normaliser.moments.copy_(torch.from_numpy(moments))
    if policy.whitening is not None:
        normaliser.products.copy_(torch.from_numpy(_NORMALISER_WEIGHT * mean_products(policy.whitening, mean, std)))
