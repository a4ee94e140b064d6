"""Opens a policy file of any kind."""

import dataclasses
import os
from pathlib import Path

from her import storage
from her.errors import InputError
from her.policies.goal_policy import GoalPolicy
from her.policies.plain_policy import PlainPolicy
from her.policies.policy import FILE_NAME, FORMAT_VERSION, Policy
from her.policies.subgoal_policy import SubgoalPolicy
from her.policies.team_policy import TeamPolicy

_KINDS: dict[str, type[Policy]] = {kind.KIND: kind for kind in (GoalPolicy, PlainPolicy, SubgoalPolicy, TeamPolicy)}


def policy_file(path: str | os.PathLike[str]) -> Path:
    path = Path(path).expanduser()
    return path / FILE_NAME if path.is_dir() else path


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Loads a policy file, a run folder's best policy, or a checkpoint folder's latest one."""
    file = policy_file(path)
    state = storage.read_state(file, "policy", FORMAT_VERSION)
    try:
        if state["kind"] not in _KINDS:
            raise InputError(f"{file} holds a kind of policy from a newer release of her: upgrade her.")
        policy = _KINDS[state["kind"]].from_state(state)
        policy.choose(policy.observation_spec.blank())
        return dataclasses.replace(policy, origin=dict(state["origin"]))
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{file} is damaged: its parts don't fit together ({error!r}). Copy it again.") from error


def load_goal_policy(path: str | os.PathLike[str], use: str) -> GoalPolicy:
    policy = load_policy(path)
    if not isinstance(policy, GoalPolicy):
        raise InputError(
            f"{use} takes a policy of ddpg-her, td3, sac or tqc, and {path} is from {policy.origin.get('algo')}. "
            "That one runs with her.load_policy, which needs only NumPy."
        )
    return policy
