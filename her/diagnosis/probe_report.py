"""Tells the user what the probe measured, what the run really uses, and what is likely to go wrong."""

from collections.abc import Iterable
from typing import Any

from her import aids
from her.calibrate.probe import Measurements

_FOLLOWS = 0.1  # the share of an effector's movement that the actions explain, at the least


def probe_report(found: Measurements, settings: Any) -> list[str]:
    effector = settings.effector_columns
    lines = [f"Probe, {found.steps:,} steps: {'; '.join(_measured(found))}. Using {'; '.join(_used(settings))}."]
    if found.guessed:
        lines[0] += " The budget cut the probe short, so these are guesses."
        return lines
    if effector and tuple(effector) != found.effector and found.response.driven[effector].max() < _FOLLOWS:
        instead = f"The probe found it in columns {_listed(found.effector)}. " if found.effector else ""
        lines.append(
            f"warning: the effector in columns {_listed(effector)} does not follow the actions, so the robot cannot "
            f"learn to reach its object. {instead}Correct --effector, or leave it out."
        )
    if found.goal_columns and settings.relabel != "none":
        lines.append(
            f"warning: the goal is hidden in the observation, in columns {_listed(found.goal_columns)}. Hindsight "
            "replaces only desired_goal, so relabelled steps contradict themselves. Take those columns out."
        )
    return lines


def _measured(found: Measurements) -> list[str]:
    parts = [f"the goal rests {found.rest_share:.0%} of the time"]
    parts += [] if found.has_object else [f"real goals are about {found.steps_to_goal:.0f} steps away"]
    parts.append(f"success threshold {found.threshold:g}" if found.threshold else "no threshold in the reward")
    parts.append(f"noise {found.noise:.2g}" if found.noise > 1e-3 * found.length_scale else "no noise")
    return [*parts, f"delay {found.response.delay}" if found.response.delay else "no delay"]


def _used(settings: Any) -> list[str]:
    parts = [f"length scale {settings.length_scale:g}", *(aid.summary(settings) for aid in aids.turned_on(settings))]
    parts.append("a rival learner, in case that does better" if settings.rival else "")
    return list(filter(None, parts))


def _listed(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, numbers))
