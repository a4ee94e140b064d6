"""How an episode is laid out as rows of numbers."""

import itertools
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from her.envs.rollout import Episode
from her.goals.point import GOAL_KEYS
from her.inputs.history import History


class Ending(IntEnum):
    NONE = 0  # a time limit too: it bootstraps
    FAILURE = 1
    WITH_SUCCESS = 2
    AT_TIME_LIMIT = 3  # the task terminated in the last step that it allows, so it could not have gone on


class Packed(NamedTuple):
    """One episode of T steps."""

    rows: np.ndarray  # [T + 1, width]
    infos: list[str]  # [T] encoded infos, or empty if the reward reads none
    extras: Mapping[str, np.ndarray] = {}  # each [T + 1]; see `EXTRAS`
    frames: Sequence[bytes] = ()  # the images that the rows name by number


# Numbers that only some runs keep for each row, and their values until they are set.
EXTRAS = {"extra_rewards": 0.0, "td_errors": np.inf}


class Columns:
    """A row holds one moment, and what happened next."""

    def __init__(
        self, observation: int, goal: int, action: int, images: Sequence[str] = (), history: History | None = None
    ) -> None:
        """Each of the `images` has one column, for the number of its frame. An image goal's `goal` is thus 1."""
        edges = itertools.pairwise(itertools.accumulate([0, observation, goal, goal, action]))
        self.observation, self.achieved, self.desired, self.action = itertools.starmap(slice, edges)
        self.parts = dict(zip(GOAL_KEYS, (self.observation, self.achieved, self.desired), strict=True))
        self.reward = self.action.stop
        self.ending = self.action.stop + 1
        free = itertools.count(self.ending + 1)
        self.images = {key: self.parts[key].start if key in GOAL_KEYS[1:] else next(free) for key in images}
        self.frames = list(self.images.values())
        start = next(free)
        self.history_layout = history if history and history.width else None
        self.history = slice(start, start + (history.width if history else 0))
        self.width = self.history.stop

    def pack(self, episode: Episode, ending: Ending = Ending.NONE, infos: Sequence[str] = ()) -> Packed:
        rows = np.zeros((len(episode) + 1, self.width), np.float32)
        for key, span in self.parts.items():
            if key not in self.images:
                rows[:, span] = episode.observations[key].reshape(len(rows), span.stop - span.start)
        numbers: dict[bytes, int] = {}  # equal images are kept once, so a goal that never changes takes one frame
        for key, column in self.images.items():
            rows[:, column] = [numbers.setdefault(one.tobytes(), len(numbers)) for one in episode.observations[key]]
        rows[:-1, self.action] = episode.actions.reshape(len(episode), -1)
        if history := self.history_layout:
            rows[:, self.history] = history.of_episode(rows[:, : self.achieved.stop], rows[:-1, self.action])
        rows[:-1, self.reward] = episode.rewards
        rows[-2, self.ending] = ending
        return Packed(rows, list(infos), frames=list(numbers))

    def with_scaled_actions(self, rows: np.ndarray, factor: float) -> np.ndarray:
        """A copy, in which the past actions of the history are scaled too."""
        rows = rows.copy()
        rows[:, self.action] *= factor
        if history := self.history_layout:
            rows[:, self.history.start + history.changes_width : self.history.stop] *= factor
        return rows
