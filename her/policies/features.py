"""From an observation and a goal to a network's input. The same code takes NumPy arrays and tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from her.policies.contacts import Contacts
from her.policies.history import History
from her.policies.rotations import Symmetry, attitude, matrices, shortened, turn_to

GoalInput = Literal["none", "difference", "relative", "pose", "relative-pose", "rotation"]
Unit = str  # "observation", "goal" or "none"


@dataclass(frozen=True)
class GoalFeatures:
    """Each field is a setting of the same name, but for offset_columns, body_columns, contacts and place_within."""

    goal_input: GoalInput
    observation_clip: float | None
    normalised_clip: float
    max_turn: float | None = None  # radians
    symmetry: Symmetry | None = None
    near_distance: float | None = None
    near_turn: float | None = None  # radians
    past_actions: int = 0
    past_readings: int = 0
    ignored_goal_entries: Sequence[int] | None = None
    offset_columns: Sequence[int] | None = None  # an effector, whose offset to the achieved goal is an input
    body_columns: Sequence[int] | None = None  # where a symmetric object's spin and its quaternion start
    goal_parts: int = 1
    object_columns: Sequence[int] | None = None
    contacts: Contacts | None = None
    place_within: float | None = None  # radians: until a pose's turn is this small, its place is not shown

    @property
    def remembers(self) -> bool:
        return bool(self.past_actions or self.past_readings)

    @property
    def body_spans(self) -> tuple[slice, slice]:
        spin, quaternion = self.body_columns or ()
        return slice(spin, spin + 3), slice(quaternion, quaternion + 4)

    def history(self, observation: int, goal: int, actions: int) -> History:
        return History(self.past_readings, self.past_actions, observation + goal, actions)

    @property
    def shows_goal(self) -> bool:
        return self.goal_input in ("none", "difference", "pose")

    @property
    def shows_offset(self) -> bool:
        return self.goal_input not in ("none", "rotation")

    @property
    def shows_turn(self) -> bool:
        return self.goal_input in ("pose", "relative-pose", "rotation")

    @property
    def turn_limit(self) -> float | None:
        """Beside the goal itself, a shortened turn would contradict it."""
        return self.max_turn if self.shows_turn and not self.shows_goal else None

    def state_units(self, observation: int, goal: int, actions: int) -> list[Unit]:
        """The units of the first features, which do not depend on the desired goal."""
        units: list[Unit] = ["observation"] * (observation + (9 - 4 if self.symmetry else 0))
        if self.contacts:
            units += ["observation"] * 3 * len(self.contacts.points) + ["none"] * 4 * len(self.contacts.points)
        if self.offset_columns:
            units += self._offset_units(len(self.offset_columns))
        if self.goal_parts > 1:
            units += ["none"] * self.goal_parts + self._offset_units(goal // self.goal_parts) * (self.goal_parts - 1)
            units += self._offset_units(len(self.offset_columns)) * (self.goal_parts - 1) if self.offset_columns else []
        units += ["observation"] * (observation + goal) * self.past_readings
        return units + ["none"] * actions * self.past_actions

    def goal_units(self, goal: int) -> list[Unit]:
        """Of the other features."""
        goal //= self.goal_parts
        units: list[Unit] = ["goal"] * goal * self.shows_goal
        if self.shows_offset:
            units += self._offset_units(3 if self.shows_turn else goal)
        return units + ["goal"] * (4 + 5 if self.near_turn else 4) * self.shows_turn

    def _offset_units(self, width: int) -> list[Unit]:
        units: list[Unit] = ["goal"] * width
        return units + ["none"] * (width + 1 if self.near_distance else 0)

    def compute(
        self, xp: Any, observation: Any, achieved: Any, goal: Any, history: Any = None, acting: bool = False
    ) -> Any:
        """[n, width], before normalisation. `xp` is numpy or torch."""
        if self.goal_parts > 1:
            chosen = self.chosen_part(xp, achieved, goal)
            observation, achieved, goal, history = self._chosen_first(xp, chosen, observation, achieved, goal, history)
            size = goal.shape[1] // self.goal_parts
            others = [achieved[:, start : start + size] for start in range(size, goal.shape[1], size)]
            achieved, goal = achieved[:, :size], goal[:, :size]
        parts = symmetric(xp, observation, self.symmetry, *self.body_spans) if self.symmetry else [observation]
        if self.contacts:
            parts += self.contacts.compute(xp, observation, achieved)
        if self.offset_columns:
            # Contact is decided by this small difference of large numbers, which a network is slow to find.
            offset = achieved[:, : len(self.offset_columns)] - observation[:, list(self.offset_columns)]
            parts += [offset, *magnified(xp, offset, self.near_distance)]
        if self.goal_parts > 1:
            parts.append(xp.where(chosen, 1 + 0 * goal[:, :1], 0))
            offsets = [other - achieved for other in others]
            if columns := self.offset_columns:
                offsets += [other[:, : len(columns)] - observation[:, list(columns)] for other in others]
            for offset in offsets:
                parts += [offset, *magnified(xp, offset, self.near_distance)]
        if self.remembers:
            parts.append(history)
        if self.ignored_goal_entries:
            # Hindsight goals and real ones may differ in these entries, so both show the achieved value there.
            goal = goal + 0
            goal[:, list(self.ignored_goal_entries)] = achieved[:, list(self.ignored_goal_entries)]
        if self.shows_goal:
            parts.append(goal)
        if self.shows_turn:
            turn = turn_to(xp, achieved[:, 3:], goal[:, 3:], self.symmetry)
        if self.shows_offset:
            offset = goal[:, :3] - achieved[:, :3] if self.shows_turn else goal - achieved
            offsets = [offset, *magnified(xp, offset, self.near_distance)]
            if self.place_within:  # in learning, a goal without a place has the object's own
                shown = turn[:, :1] > math.cos(self.place_within / 2) if acting else (offset != 0).any(1)[:, None]
                offsets = [one * shown for one in offsets]
            parts += offsets
        if self.shows_turn:
            # Learning sees the whole turn, because that is what the reward is paid for.
            turn = shortened(xp, turn, self.turn_limit) if acting and self.turn_limit else turn
            parts.append(turn)
            if self.near_turn:  # a quaternion lies about half its angle from no turn
                parts += magnified(xp, xp.concatenate([turn[:, :1] - 1, turn[:, 1:]], axis=1), self.near_turn / 2)
        features = xp.concatenate(parts, axis=1)
        limit = self.observation_clip
        return features if limit is None else xp.clip(features, -limit, limit, out=features)

    def chosen_part(self, xp: Any, achieved: Any, goal: Any) -> Any:
        """[n, goal_parts]: true for the part that the networks attend to, which is the furthest from its goal."""
        furthest = abs(goal - achieved).reshape(len(goal), self.goal_parts, -1).sum(2).argmax(1)
        return xp.stack([furthest == part for part in range(self.goal_parts)], 1)

    def _chosen_first(self, xp: Any, chosen: Any, observation: Any, achieved: Any, goal: Any, history: Any) -> Any:
        """Swaps the chosen object with the first, so that what is learnt on one object holds for all."""
        width, entries = observation.shape[1], goal.shape[1]
        own = np.reshape(self.object_columns or (), (self.goal_parts, -1)).astype(int)
        in_goal = np.arange(entries).reshape(self.goal_parts, -1)
        in_reading = np.hstack([own, width + in_goal])
        in_history = np.hstack([own[:, :0], *(in_reading + i * (width + entries) for i in range(self.past_readings))])
        pairs = (observation, own), (achieved, in_goal), (goal, in_goal), (history, in_history)
        return [_swapped(xp, chosen, rows, columns) if columns.size else rows for rows, columns in pairs]

    def normalise_(self, xp: Any, features: Any, mean: Any, std: Any, whitening: Any = None) -> Any:
        features -= mean
        features /= std
        if whitening is not None:
            features[:, : len(whitening)] = features[:, : len(whitening)] @ whitening
        return xp.clip(features, -self.normalised_clip, self.normalised_clip, out=features)


def _swapped(xp: Any, chosen: Any, rows: Any, columns: np.ndarray) -> Any:
    """In each row, the first part's columns change places with the chosen part's. `columns` is [parts, k]."""
    result = rows
    for part in range(1, len(columns)):
        order = np.arange(rows.shape[1])
        order[columns[[0, part]]] = columns[[part, 0]]
        result = xp.where(chosen[:, part, None], rows[:, order.tolist()], result)
    return result


def symmetric(xp: Any, observation: Any, symmetry: Symmetry, spin: slice, quaternion: slice) -> list[Any]:
    """The observation's parts, changed so that orientations in which the object behaves alike look alike."""
    axes = matrices(xp, observation[:, quaternion])
    world_spin = (axes * observation[:, None, spin]).sum(2)  # MuJoCo gives it in the body's frame
    between, after = observation[:, spin.stop : quaternion.start], observation[:, quaternion.stop :]
    return [observation[:, : spin.start], world_spin, between, after, attitude(axes, symmetry)]


def magnified(xp: Any, offsets: Any, scale: float | None) -> list[Any]:
    """The offsets' directions, which fade to 0 within `scale`, and a column that rises to 1 there.

    Success is decided in a small part of an offset's range, which a network is slow to resolve.
    """
    if not scale:
        return []
    lengths = xp.sqrt((offsets * offsets).sum(1)[:, None] + scale**2)
    return [offsets / lengths, scale / lengths]
