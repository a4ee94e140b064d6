"""Opens a policy file of any kind."""

import contextlib
import dataclasses
import functools
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from her.errors import InputError
from her.formats import config_file, limits, storage
from her.policies.adaptive_policy import AdaptivePolicy
from her.policies.goal_policy import GoalPolicy
from her.policies.observations import ObservationSpec
from her.policies.pixel_policy import PixelPolicy
from her.policies.plain_policy import PlainPolicy
from her.policies.policy import FILE_NAME, FORMAT_VERSION, Policy
from her.policies.subgoal_policy import SubgoalPolicy
from her.policies.team_policy import TeamPolicy
from her.user_code import plugins, trust
from her.user_code.portable import UnknownClass

_SHIPPED = Path(__file__).parent / "shipped"
_KINDS: dict[str, type[Policy]] = {
    kind.KIND: kind for kind in (GoalPolicy, PixelPolicy, PlainPolicy, AdaptivePolicy, SubgoalPolicy, TeamPolicy)
}


def shipped_policies() -> dict[str, Path]:
    """The trained policies that come with her, by their tasks' ids."""
    return {file.stem: file for file in sorted(_SHIPPED.glob("*.safetensors"))}


def shipped_success() -> dict[str, float]:
    return tomllib.loads((_SHIPPED / "success.toml").read_text("utf-8"))


def policy_file(path: str | os.PathLike[str]) -> Path:
    """A path that exists wins over a shipped policy of that name."""
    given = Path(path).expanduser()
    if given.is_dir():
        return given / FILE_NAME
    if given.exists() or not isinstance(path, str) or not re.fullmatch(r"[\w/]+-v\d+", path):
        return given
    if path not in (shipped := shipped_policies()):
        raise InputError(
            f"There is no policy file at {path}, and no policy for that task comes with her. "
            f"These have one: {', '.join(shipped)}."
        )
    return shipped[path]


def load_policy(path: str | os.PathLike[str], *, actor: Any = None) -> Policy:
    """Loads a policy file, a run folder's best policy, a checkpoint folder's latest, or a shipped one by its task.

    `actor` vouches for a user's actor that the policy names.
    """
    file = policy_file(path)
    state = read_policy(file)
    try:
        if state["kind"] not in _KINDS:
            raise InputError(f"{file} holds a kind of policy from a newer release of her: upgrade her.")
        if "actor" in state:
            state["actor"]["name"] = str(state["actor"]["name"]) if actor is None else plugins.name_of(actor)
            if actor is None:
                trust.require_for_policy(file, {"actor": state["actor"]["name"]})
        policy = _with_own_aids(file, state)
        _require_plausible_sizes(policy, state)
        policy = dataclasses.replace(policy, largest_step=state.get("largest_step"))
        policy.notice_resets(policy.observation_spec.blank())
        policy.choose(policy.observation_spec.blank())
        return dataclasses.replace(policy, origin=dict(state["origin"]), file=file.absolute())
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{file} is damaged: its parts don't fit together ({error!r}). Copy it again.") from error


def _with_own_aids(file: Path, state: storage.State) -> Policy:
    """A user's inputs and planners are defined once the aids that add them have been imported."""
    build = functools.partial(_KINDS[state["kind"]].from_state, state)
    with contextlib.suppress(UnknownClass):
        return build()
    aids = list(map(str, state["settings"].get("aid", [])))
    trust.require_for_policy(file, {"aid": aids}, "import the module first")
    for name in aids:
        if not plugins.is_local(name):
            plugins.load(name, "aid")
    try:
        return build()
    except UnknownClass as error:
        raise InputError(
            f"{file} holds an input or a planner of the class {error}, which is not defined. Import the module that "
            "has it, or name that module's aid with --aid. If it is none of yours, upgrade her."
        ) from None


def load_goal_policy(path: str | os.PathLike[str], use: str, actor: Any = None) -> GoalPolicy:
    policy = load_policy(path, actor=actor)
    if not isinstance(policy, GoalPolicy):
        raise InputError(
            f"{use} takes a policy of ddpg-her, td3, sac or tqc here, and {path} is from "
            f"{policy.origin.get('algo')}. Train with that algorithm, or name another policy."
        )
    return policy


def role_of(policy: Policy) -> str | None:
    """Whether it was loaded as a run's best or last policy, or as a shipped one."""
    file = policy.file
    if file and file.parent == _SHIPPED.absolute():
        return "shipped"
    if file and file.name == FILE_NAME and (file.parent / "run.safetensors").is_file():
        return "last"
    if file and file.name == FILE_NAME and (file.parent / config_file.FILE_NAME).is_file():
        return "best"
    return None


def read_policy(path: str | os.PathLike[str]) -> storage.State:
    """A policy's data alone, which imports nothing."""
    return storage.read_state(policy_file(path), "policy", FORMAT_VERSION, limits.POLICY_BYTES)


def stored_observation_spec(path: str | os.PathLike[str]) -> ObservationSpec:
    return ObservationSpec.from_state(read_policy(path))


def _require_plausible_sizes(policy: Policy, state: storage.State) -> None:
    """Checked on the file's claims, before anything of that size is made."""
    spec = policy.observation_spec
    size = spec.size * state.get("frames", 1) * state.get("window_length", 1)
    size = max(size, getattr(getattr(policy, "custom_actor", None), "sizes", [0])[0])
    size = max(size, policy.memory_size)
    if size > limits.POLICY_INPUTS:
        raise ValueError(f"it claims {size:,} inputs, above the limit of {limits.POLICY_INPUTS:,}")
    if any(sum(entry.width for entry in entries) != spec.shapes[key][0] for key, entries in spec.sources.items()):
        raise ValueError("its entries do not add up to its inputs")
