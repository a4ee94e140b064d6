"""Starts a learner from a trained policy."""

from typing import Any

from torch import nn

from her import plugins
from her.agents.hindsight.settings import HindsightSettings
from her.errors import InputError
from her.networks.mlp import Mlp, copy_layers
from her.networks.normaliser import Normaliser
from her.policies.goal_policy import GoalPolicy


def network_settings(policy: GoalPolicy) -> dict[str, Any]:
    """The settings that give a run this policy's inputs and layers."""
    values = vars(policy.recipe) | {"whiten": policy.whitening is not None}
    if policy.layers:
        values |= {"hidden_size": len(policy.layers[0][1]), "hidden_layers": len(policy.layers) - 1}
    return values


def require_same_network(policy: GoalPolicy, settings: HindsightSettings) -> None:
    theirs = {"actor": plugins.without_local_names(policy.custom_actor and policy.custom_actor.name)}
    theirs |= network_settings(policy)
    ours = vars(settings) | {"actor": plugins.without_local_names(settings.actor)}
    if differing := [name for name in theirs if ours[name] != theirs[name]]:
        flags = " ".join(f"--{name.replace('_', '-')} {theirs[name] or 'off'}" for name in differing)
        raise InputError(f"The policy in init_from has another network than this run. To match it, add {flags}")


def warm_start(actor: nn.Module, normaliser: Normaliser, policy: GoalPolicy) -> None:
    """Copies the actor and the normaliser. Inputs and outputs that only one side has serve exploration."""
    if policy.custom_actor:
        policy.custom_actor.load_into(actor)
    else:
        assert isinstance(actor, Mlp)
        copy_layers(policy.layers, actor.layers())
    normaliser.start_from(policy.mean, policy.std, policy.whitening)
