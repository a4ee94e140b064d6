"""Whether a task fits an algorithm, a policy or a dataset, and if not, what to do."""

from typing import Literal

from her.envs.task import Task
from her.errors import InputError
from her.goals.point import GOAL_KEYS
from her.policies.actions import ActionSpec
from her.policies.observations import ObservationSpec
from her.policies.pixel_policy import without_state
from her.policies.policy import Policy


def require(
    task: Task,
    who: str,
    *,
    actions: Literal["continuous", "discrete"] | None = None,
    goals: bool = False,
    images: bool = False,
    team: bool = False,
) -> None:
    """Refuses a task that `who` cannot take. `goals` and `team` require those; `images` only allows them."""
    name = task.name
    discrete = task.action_spec.discrete
    if task.is_team and not team:
        raise InputError(f"{name} has several agents, and {who} takes one. Train it with --algo maddpg.")
    if team and not task.is_team:
        raise InputError(
            f"{name} has one agent, and {who} needs a PettingZoo parallel task, such as mpe2:simple_spread_v4."
        )
    others = "--algo dqn or ppo" if discrete else "--algo ddpg or ppo"
    if goals and task.observation_spec.form != "goal":
        missing = [key for key in GOAL_KEYS if key not in task.shapes or task.observation_spec.form != "dict"]
        raise InputError(
            f"{name} is not a goal task: its observation space lacks {', '.join(missing)}. {who} needs a Dict "
            f"space of observation, achieved_goal and desired_goal, and a compute_reward method. "
            f"Plain tasks train with {others}."
        )
    if goals and task.unscored:
        raise InputError(task.unscored)
    if actions and discrete != (actions == "discrete"):
        raise InputError(
            f"{name} has {'discrete' if discrete else 'continuous'} actions ({task.env.action_space}), and {who} needs "
            f"{actions} ones. Use {others}, or convert them in a gymnasium.ActionWrapper."
        )
    if task.observation_spec.form == "image" and not images:
        raise InputError(
            f"{name}'s observation is an image, and {who} takes state vectors. Use --algo dqn, "
            "or encode it as a feature vector in a wrapper."
        )


def position_indices(task: Task, given: str | None, observation_width: int) -> list[int]:
    """Where an agent's position is in its flattened observation: from a setting, or else from the task."""
    found = getattr(task.innermost, "position_indices", ())
    if not task.is_team and task.env.has_wrapper_attr("position_indices"):
        found = task.env.get_wrapper_attr("position_indices")
    words = given.replace(",", " ").split() if given else list(map(str, found))
    if not words or not all(word.isdecimal() and int(word) < observation_width for word in words):
        raise InputError(
            f"{task.name} must say which of its {observation_width} observed numbers are an agent's position, "
            f"counted from 0{f', not {given or found}' * bool(words)}. Pass --position-indices 0,1, "
            "or give the environment an attribute position_indices = (0, 1)."
        )
    return list(map(int, words))


def misfits(task: Task, observation_spec: ObservationSpec, action_specs: dict[str, ActionSpec]) -> list[str]:
    """How these spaces differ from the task's."""
    own = observation_spec.shapes
    wanted = task.shapes
    if task.camera and observation_spec.form == "dict":
        wanted = without_state(task.observation_spec).shapes
    found = [f"{k} {own.get(k)} against {wanted.get(k)}" for k in own | wanted if own.get(k) != wanted.get(k)]
    if observation_spec.one_hot != task.observation_spec.one_hot:
        found.append(f"discrete values {observation_spec.one_hot} against {task.observation_spec.one_hot}")
    theirs, ours = (
        [entry.name for own in spec.sources.values() for entry in own]
        for spec in (observation_spec, task.observation_spec)
    )
    if theirs != ours:
        found.append(f"entries {theirs} against {ours}")
    for key, action_spec in action_specs.items():
        if (wanted_spec := task.action_specs.get(key)) and action_spec.low.shape != wanted_spec.low.shape:
            found.append(f"action {action_spec.low.shape} against {wanted_spec.low.shape}")
        elif not (wanted_spec and action_spec.matches(wanted_spec)):
            found.append(f"action bounds {action_spec.low} to {action_spec.high} against {task.env.action_space}")
    return found


def require_fit(task: Task, policy: Policy) -> None:
    if found := misfits(task, policy.observation_spec, policy.action_specs):
        raise InputError(
            f"The policy's spaces don't fit {task.name}: {', '.join(found)}. It was trained on "
            f"{policy.origin.get('env')}: use that task, or train a policy for this one."
        )
