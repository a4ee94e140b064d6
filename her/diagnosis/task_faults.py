"""Faults of a task that a few random steps show."""

import numpy as np

from her.calibrate import scale
from her.engine.seeding import Purpose, episode_seeds
from her.envs import trials
from her.envs.rollout import play
from her.envs.task import Task

_CHECK_STEPS = 30

_IGNORES_SEED = (
    "warning: {name}'s reset ignores its seed, so runs cannot be repeated, and episodes that are counted as different "
    "may be duplicates. Call super().reset(seed=seed), and draw from self.np_random."
)
_CARRIES_STATE = (
    "warning: {name}'s observations depend on its earlier episodes, as with running normalisation. That state is not "
    "saved, so an evaluation or a resume gives the policy other inputs than training did. her normalises inputs "
    "itself: remove the normalisation, or fix its statistics."
)


def task_warnings(task: Task) -> list[str]:
    """What a few random steps show. The built-in robots need no such check."""
    if task.as_shipped:
        return []
    steps = min(task.horizon, _CHECK_STEPS)
    first, again = (task.random_episodes(1, steps)[0] for _ in range(2))
    if any(not np.array_equal(values[0], again.observations[key][0]) for key, values in first.observations.items()):
        warnings = [(_CARRIES_STATE if trials.carries_state(task) else _IGNORES_SEED).format(name=task.name)]
        frozen = all((values == values[0]).all() for one in (first, again) for values in one.observations.values())
    else:
        warnings = []
        # Short episodes may match by chance, and some games ignore their first actions.
        lengths = [steps] * 8 + [min(task.horizon, 500)]
        frozen = all(_actions_change_nothing(task, trial, length) for trial, length in enumerate(lengths))
    if frozen:
        warnings.append(
            f"warning: actions change nothing in {task.name}: different ones gave the same observations and rewards. "
            "Check that step applies its action, and that the observation is read afterwards."
        )
    return warnings


def _actions_change_nothing(task: Task, trial: int, steps: int) -> bool:
    seeds = episode_seeds(1, trial, Purpose.CHECK)
    (first,), (second,) = (play(task.single, seeds, steps, task.random_chooser(2 * trial + side)) for side in (0, 1))
    return first.matches(second)


def missing_flag_warning(task: Task) -> str | None:
    """For a task that reports no success, if its reward shows what success is."""
    if task.observation_spec.form != "goal" or not task.env.has_wrapper_attr("compute_reward"):
        return None
    episodes = task.random_episodes(1, min(task.horizon, _CHECK_STEPS))
    threshold = scale.success_threshold(task, episodes[0], scale.goal_distance(episodes))
    if threshold is None:
        return None
    return (
        f"warning: {task.name} has no success flag, but one could be inferred: its reward jumps within {threshold:g} "
        f"of the goal. Set info['is_success'] to whether the distance is below {threshold:g}."
    )
