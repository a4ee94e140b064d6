"""Starts a learner from a trained policy."""

from typing import Any

from her.agents.hindsight.settings import HindsightSettings
from her.agents.hindsight.updates import Updates
from her.envs import fit
from her.envs.task import Task
from her.errors import InputError
from her.networks.mlp import Mlp, copy_layers
from her.networks.normaliser import Normaliser
from her.policies.goal_policy import GoalPolicy
from her.policies.loading import load_goal_policy
from her.policies.pixel_policy import PixelPolicy
from her.user_code import plugins


def network_settings(policy: GoalPolicy) -> dict[str, Any]:
    """The settings that give a run this policy's inputs and layers."""
    values = dict(policy.settings)
    if policy.layers:
        values |= {"hidden_size": len(policy.layers[0][1]), "hidden_layers": len(policy.layers) - 1}
    return values


def policy_for(settings: HindsightSettings, task: Task) -> GoalPolicy | None:
    """The policy in init_from, if any. It must have this run's spaces and network."""
    if not settings.init_from:
        return None
    policy = load_goal_policy(settings.init_from, "init_from", settings.actor)
    fit.require_fit(task, policy)
    theirs = {"actor": policy.custom_actor and policy.custom_actor.name} | network_settings(policy)
    ours = vars(settings) | settings.kept()
    if differing := [
        name
        for name in theirs
        if plugins.without_local_names(ours.get(name)) != plugins.without_local_names(theirs[name])
    ]:
        flags = " ".join(f"--{name.replace('_', '-')} {_as_flag(theirs[name])}" for name in differing)
        raise InputError(f"The policy in init_from has another network than this run. To match it, add {flags}")
    return policy


def _as_flag(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else "off" if value is None else str(value)


def start_from(policy: GoalPolicy, updates: Updates, normaliser: Normaliser) -> None:
    """Copies the actor and the normaliser. Inputs and outputs that only one side has serve exploration."""
    actor = updates.learner.actor
    if policy.custom_actor:
        policy.custom_actor.load_into(actor)
    else:
        assert isinstance(actor, Mlp)
        copy_layers(policy.layers, actor.layers())
    normaliser.start_from(policy.mean, policy.std, policy.whitening)
    if updates.images and isinstance(policy, PixelPolicy):
        updates.images.online.start_from(policy)
    updates.optimiser.move_targets(0)
