"""Settles a run's settings, once. The user's values go over the preset's, and those over the probe's."""

from typing import Any, NamedTuple

from her.agents.hindsight import recipe
from her.agents.hindsight.settings import HindsightSettings
from her.engine.comm import Communicator
from her.engine.context import Context
from her.envs.rollout import Episode
from her.envs.task import Task
from her.exploration.probe import Probe
from her.policies.loading import load_goal_policy
from her.run.config import RunSettings, split, stated_values
from her.run.diagnostics import task_warnings


class Resolved(NamedTuple):
    run: RunSettings
    algorithm: Any
    played: list[list[Episode]]  # this rank's episodes of the probe's cycles


def resolve_stored(stored: dict[str, Any], task: Task, context: Context) -> Resolved:
    """For a resume, which must not gain anything from a later preset."""
    with context.world.together():
        run, algorithm = split(stored)
        algorithm = algorithm.for_task(task)
    _check(task, context.world)
    return Resolved(run, algorithm, [])


def resolve_new(given: dict[str, Any], task: Task, context: Context) -> Resolved:
    world = context.world
    inherited: dict[str, Any] = {}  # from the policy that the run starts from
    with world.together():
        stated = stated_values(given, _preset_id(given["env"], task))
        run, algorithm = split(stated)
        if isinstance(algorithm, HindsightSettings):
            for name, (off, reason) in recipe.invalid_aids(algorithm, task).items():
                if name not in given:
                    stated[name] = off
                    world.note(f"note: the preset's {name} is off, since {reason}.")
            if algorithm.init_from and world.rank == 0:
                inherited = {"whiten": load_goal_policy(algorithm.init_from, "init_from").whitening is not None}
    stated = world.broadcast(inherited) | stated
    with world.together():
        algorithm = split(stated)[1].for_task(task)
    _check(task, world)
    if not (isinstance(algorithm, HindsightSettings) and algorithm.probe):
        return Resolved(run, algorithm, [])
    episodes = algorithm.episodes_per_cycle or 1
    probe = Probe(task, context, episodes)
    findings = probe.run()
    world.note(findings.summary())
    with world.together():
        algorithm = split(recipe.settings_for(findings, task, episodes, stated) | stated)[1]
        return Resolved(run, algorithm.for_task(task), probe.cycles)


def _check(task: Task, world: Communicator) -> None:
    """Plays a few steps, once the task is known to fit the algorithm."""
    with world.together():
        task.test_copies()
        notes = task.notes + task_warnings(task)
    for note in notes:
        world.note(note)


def _preset_id(env: str, task: Task) -> str | None:
    """A built-in robot keeps its recipe however it is named or wrapped. A task only named like one gets none."""
    return task.robot_id or (None if env.startswith(("Fetch", "Hand")) else env)
