"""What a few random steps show about a task. Each function takes a `Task`."""

import contextlib
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from her.engine.seeding import Purpose, episode_seeds
from her.envs.batch import StockEnvs, reset, seed_global_generators
from her.envs.layers import layer_of, own_wrappers
from her.envs.rollout import Episode, play
from her.errors import InputError
from her.user_code.patching import replaced

_LONGEST_WAIT = 2000  # steps, for a task without a declared time limit to end by itself
_FALLBACK_HORIZON = 1000


def observed_horizon(task: Any) -> int:
    episodes = task.random_episodes(4, _LONGEST_WAIT)
    lengths = {len(episode) for episode in episodes}
    longest = max(lengths)
    all_ended = all(episode.terminated for episode in episodes)
    # Without goals, no default depends on the horizon.
    if task.observation_spec.form != "goal" and (all_ended or longest == _LONGEST_WAIT):
        horizon = max(_FALLBACK_HORIZON, longest * all_ended)
        task.notes.append(
            f"note: {task.name} shows no time limit. Episodes are cut at {horizon} steps; "
            "--max-episode-steps changes that."
        )
        return horizon
    if longest == _LONGEST_WAIT or (all_ended and len(lengths) > 1):
        raise InputError(
            f"{task.name} has no time limit, so an episode might never end. Set --max-episode-steps, "
            "or register the task with max_episode_steps."
        )
    if not task.is_team:  # PettingZoo has no way to declare one
        task.notes.append(
            f"note: {task.name} declares no time limit. Episodes are cut at {longest} steps, the longest "
            "seen in the start-up check; --max-episode-steps changes that."
        )
    return longest


def action_repeat(task: Any) -> int:
    """How many steps the innermost environment takes for one step of its wrappers."""
    if not own_wrappers(task.env):
        return 1
    reset(task.env, 0)
    step = task.env.unwrapped.step
    taken = []

    def counted(action: Any) -> Any:
        taken.append(action)
        return step(action)

    with replaced(task.env.unwrapped, "step", counted):
        task.env.step(task.random_chooser(0)({})[0])
    return len(taken)


def carries_state(task: Any) -> bool:
    """Whether earlier episodes change what a seed gives, though a new instance follows its seed."""
    if layer_of(task.env, gym.wrappers.NormalizeObservation):
        return True
    if task.copies:  # a further instance may not open
        return False

    def on_new_instance(seed: int) -> Episode:
        with contextlib.closing(task.one_instance()) as envs:
            return play(envs, [seed], min(task.horizon, 3), task.random_chooser(0))[0]

    first, again, other = map(on_new_instance, (0, 0, 1))
    return first.matches(again) and not first.matches(other)


def obstacle_to_copies(task: Any) -> str | None:
    """Why only one instance of the task can be open, as with a real robot or a shared physics client; or None."""
    seeds = episode_seeds(2, 0, Purpose.CHECK)
    action = task.random_chooser(0)({})

    def first_step(in_company: bool) -> np.ndarray:
        task.single.reset(seeds[:1])
        if in_company:
            task.envs.reset(seeds[1:])
        seed_global_generators(0)
        seen = task.single.step(action, np.array([0])).observations
        return np.concatenate([values.ravel() for values in seen.values()]).astype(np.float64)

    alone = first_step(False)
    again = first_step(False)
    try:
        in_company = first_step(True)
    except InputError:
        raise
    except Exception as error:
        return f"a second one failed with {error!r}"
    # Two runs of a noisy task differ a little even when nothing disturbs them.
    disturbed = np.linalg.norm(in_company - alone) > 5 * np.linalg.norm(again - alone) + 1e-6 * np.linalg.norm(alone)
    return "its instances share one world" if disturbed else None


def has_own_spaces(task: Any) -> bool:
    inner = task.env.unwrapped
    same_actions = task.env.action_space.shape == inner.action_space.shape
    return same_actions and task.shapes["observation"] == inner.observation_space["observation"].shape


def changed_by_wrappers(task: Any) -> set[str]:
    """The parts of a robot's observation that do not begin with its own numbers, give or take a little noise."""
    if not (task.robot and own_wrappers(task.env)) or task.camera:
        return set()
    seen = task.env.reset(seed=0)[0]
    seen = seen if isinstance(seen, Mapping) and not task.observation_spec.sources else {}
    return {
        key
        for key, own in task.robot.observation().items()
        if np.ndim(seen.get(key, 0)) != 1
        or len(seen[key]) < len(own)
        or not np.allclose(seen[key][: len(own)], own, atol=0.05)
    }


def plays_as_bare(task: Any) -> bool:
    """Whether a robot plays a random episode just as it does without its wrappers."""
    spec = task.observation_spec
    if not own_wrappers(task.env):
        return True
    if spec.sources or spec.images or not has_own_spaces(task):
        return False
    with contextlib.closing(StockEnvs(lambda: gym.make(task.env.unwrapped.spec), 1, spec)) as bare:
        (wrapped,) = task.random_episodes(1, min(task.horizon, 20))
        if not all(map(task.env.unwrapped.action_space.contains, wrapped.actions)):
            return False
        (plain,) = task.random_episodes(1, len(wrapped), bare)
    pairs = ((wrapped.observations[key], plain.observations[key]) for key in ("observation", "achieved_goal"))
    return all(ours.shape == theirs.shape and np.allclose(ours, theirs, atol=1e-5) for ours, theirs in pairs)
