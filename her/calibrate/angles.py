"""Finds an angle among a goal's entries, and whether the scene can be shown from the object that it turns."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from her.arrays import lengths
from her.calibrate import scale
from her.calibrate.effector import Candidate
from her.calibrate.motion import flat
from her.calibrate.response import delayed, unexplained
from her.envs.rollout import Episode
from her.envs.task import Task
from her.goals.angled import Angled

_WIDEST = 16  # entries; a wider goal is not searched
_SYMMETRIES = (8, 6, 4, 3, 2, 1)
_ROUND = 0.02  # how much a length of 1 may vary, as from a sensor's noise
_REPEATED = 0.1  # the share of a column's variance that may be its own, for it to count as a repeat
_EVEN = 0.7  # the least ratio of an effector's slowest direction to its fastest


class Angle(NamedTuple):
    entries: list[int]
    unit: float = 1.0
    symmetry: int = 1
    radius: float = 1.0  # the length that a radian counts for
    actions: list[int] | None = None  # the two that move the effector in the object's plane, if two do so evenly
    hidden: list[int] | None = None  # the observation's columns that repeat the scene in the world's frame
    of_object: bool = False  # the radius is an object's size, as measured from contacts


def find_angle(task: Task, episodes: Sequence[Episode], ignored: Sequence[int]) -> Angle | None:
    """A number is an angle if the reward repeats with it. Two or four are one if they always have a length of 1."""
    goals = np.concatenate([flat(one, key) for one in episodes for key in ("achieved_goal", "desired_goal")])
    entries = [entry for entry in range(goals.shape[1]) if entry not in ignored]
    if goals.shape[1] > _WIDEST or task.observation_spec.sources.get("desired_goal"):
        return None
    fours = [tuple(range(start, start + 4)) for start in range(goals.shape[1] - 3)]
    on_sphere = [
        list(group)
        for group in (*fours, *itertools.combinations(entries, 2))
        if np.abs(lengths(goals[:, group]) - 1).max() < _ROUND and np.ptp(goals[:, group], axis=0).max() > 5 * _ROUND
    ]
    last = flat(episodes[0], "achieved_goal")[-1]

    def repeats(group: list[int], again: Any, between: Any) -> bool:
        """Whether the reward is the same with these values in the group's entries, and lower with the second."""
        moves = np.zeros((3, len(last)))
        moves[1:, group] = np.array([again, between]) - last[group]
        met, same, other = scale.rewards_around(task, episodes[0], moves)
        return bool(other < met and abs(same - met) <= 1e-4 * (met - other))

    for group in (group for group in on_sphere if set(group) & set(entries)):
        if len(group) == 2:
            point = complex(*last[group])
            turned = [[point * np.exp(share * 1j * math.pi / count) for share in (2, 1)] for count in _SYMMETRIES]
            fits = (repeats(group, *([one.real, one.imag] for one in pair)) for pair in turned)
            return Angle(group, symmetry=next(itertools.compress(_SYMMETRIES, fits), 1))
        # A quaternion that turns about one axis holds such a pair too, but it means the same with its signs flipped.
        w, x, y, z = last[group]
        if len(on_sphere[-1]) == 4 or repeats(group, -last[group], [-z, -y, x, w]):
            return Angle(group)
    for entry, (whole, unit) in itertools.product(entries, ((2 * math.pi, 1.0), (360, math.pi / 180))):
        for count in _SYMMETRIES:
            if repeats([entry], [last[entry] + whole / count], [last[entry] + whole / count / 2]):
                return Angle([entry], unit, count)
    return None


def without(episodes: Sequence[Episode], entries: Sequence[int]) -> list[Episode]:
    """The episodes, whose goals lack these entries."""
    keys = ("achieved_goal", "desired_goal") if entries else ()
    return [
        replace(one, observations=one.observations | {key: np.delete(flat(one, key), entries, 1) for key in keys})
        for one in episodes
    ]


def with_frame(
    angle: Angle, episodes: Sequence[Episode], sweeps: Sequence[Episode], effector: Candidate, delay: int, goal: Angled
) -> Angle:
    """Adds the actions that move the effector in the plane, and counts the angle from the first axis to the second."""
    paths = [flat(one, "observation")[:, effector[:2]] for one in episodes]
    actions = [one.actions.reshape(len(one), -1).astype(np.float64) for one in episodes]
    moves = np.concatenate([np.diff(path, axis=0) for path in paths])
    # A late or heavy effector follows several past actions, so their effects are summed.
    fit = np.linalg.lstsq(np.hstack([delayed(actions, lag) for lag in range(delay + 2)]), moves, rcond=None)[0]
    response = fit.reshape(delay + 2, -1, 2).sum(0)
    pair = np.argsort(-np.linalg.norm(response, axis=1))[:2]
    if len(pair) < 2 or len(angle.entries) > 2:
        return angle
    fastest, slowest = np.linalg.svd(response[pair], compute_uv=False)
    if slowest < _EVEN * fastest or np.linalg.norm(np.delete(response, pair, 0)) > (1 - _EVEN) * fastest:
        return angle
    angle = angle._replace(actions=pair[:: 1 if np.linalg.det(response[pair]) > 0 else -1].tolist())
    # The part of an object that is being pushed follows the effector, which tells the way in which the angle counts.
    agreement = 0.0
    for episode in sweeps:
        achieved = flat(episode, "achieved_goal")
        offsets = flat(episode, "observation")[:, effector[:2]] - goal.position(achieved)[:, :2]
        (x, y), (dx, dy) = (offsets[:-1] + offsets[1:]).T, np.diff(offsets, axis=0).T
        agreement += np.sign(x * dy - y * dx) @ np.sin(np.diff(goal.radians(achieved)))
    angle = angle if agreement >= 0 else angle._replace(entries=angle.entries[::-1], unit=-angle.unit)
    return angle._replace(hidden=_repeats(episodes, effector, pair, delay, goal) or None)


def _repeats(episodes: Sequence[Episode], effector: Candidate, pair: np.ndarray, delay: int, goal: Angled) -> list[int]:
    """The columns that follow from where the effector and the object are in the plane, and from how they last moved."""
    seen, scenes = [flat(one, "observation") for one in episodes], []
    for episode, rows in zip(episodes, seen, strict=True):
        achieved = flat(episode, "achieved_goal")
        places = np.hstack([rows[:, effector[:2]], goal.position(achieved)[:, :2]])
        radians = goal.radians(achieved)[:, None]
        turn = achieved[:, goal.angle], np.cos(radians), np.sin(radians)
        scenes.append(np.hstack([places, *turn, np.diff(places, axis=0, prepend=places[:1])]))
    actions = [np.pad(one.actions.reshape(len(one), -1), [(0, 1), (0, 0)]) for one in episodes]
    known = [np.concatenate(scenes), *(delayed(actions, lag)[:, pair] for lag in range(1, delay + 2))]
    own = unexplained(np.concatenate(seen), known)
    return [column for column in np.flatnonzero(own < _REPEATED).tolist() if column not in effector]
