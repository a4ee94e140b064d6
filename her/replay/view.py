"""Replay as samplers and goal strategies see it, and the built-in ones."""

from typing import Any, Protocol

import numpy as np

from her.replay.store import EpisodeFunction, ReplayBuffer


class Replay:
    """This learner's stored steps, numbered from 0, the oldest, to len(replay) - 1.

    The methods take an array of n step numbers. `later` moves along each step's own episode: 0 is the moment
    before the step, 1 the moment after it, and `steps_left` the episode's end.
    """

    def __init__(self, store: ReplayBuffer) -> None:
        self._store = store

    def __len__(self) -> int:
        return self._store.steps

    def steps_before(self, steps: np.ndarray) -> np.ndarray:
        return self._store.at(steps).behind

    def steps_left(self, steps: np.ndarray) -> np.ndarray:
        """The step itself included."""
        return self._store.at(steps).ahead

    def observation(self, steps: np.ndarray, later: Any = 0) -> Any:
        return self._read(steps, later, self._store.columns.observation)

    def achieved(self, steps: np.ndarray, later: Any = 0) -> Any:
        return self._read(steps, later, self._store.columns.achieved)

    def desired(self, steps: np.ndarray, later: Any = 0) -> Any:
        return self._read(steps, later, self._store.columns.desired)

    def errors(self) -> np.ndarray:
        """Every step's absolute TD error when it was last replayed, or infinity if it has not been."""
        return self._store.extra("td_errors")[self._store.at(np.arange(len(self))).row]

    def derived(self, function: EpisodeFunction, steps: np.ndarray) -> np.ndarray:
        """These steps' share of what `function` gives for their episodes. It is called once for each episode."""
        return self._store.derived(function)[self._store.at(steps).row]

    def _read(self, steps: np.ndarray, later: Any, columns: slice) -> Any:
        draw = self._store.at(steps)
        if ((later < -draw.behind) | (later > draw.ahead)).any():
            raise IndexError("later must lie between -steps_before and steps_left, to stay in the step's episode.")
        rows = self._store.read(draw.row + later, columns)
        return rows.numpy() if rows.is_cpu else rows  # only built-in parts meet a replay on a GPU


class Sampler(Protocol):
    def __call__(self, replay: Replay, count: int, rng: np.random.Generator) -> np.ndarray:
        """The numbers [count] of the steps to learn from."""


class GoalStrategy(Protocol):
    def __call__(self, replay: Replay, steps: np.ndarray, rng: np.random.Generator) -> Any:
        """A hindsight goal [n, goal] for each step."""


def uniform(replay: Replay, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.integers(0, len(replay), count)


def future(replay: Replay, steps: np.ndarray, rng: np.random.Generator) -> Any:
    return replay.achieved(steps, rng.integers(1, replay.steps_left(steps) + 1))


def episode(replay: Replay, steps: np.ndarray, rng: np.random.Generator) -> Any:
    return replay.achieved(steps, rng.integers(1 - replay.steps_before(steps), replay.steps_left(steps) + 1))


def final(replay: Replay, steps: np.ndarray, rng: np.random.Generator) -> Any:
    return replay.achieved(steps, replay.steps_left(steps))


STRATEGIES: dict[str, GoalStrategy | None] = {"future": future, "final": final, "episode": episode, "none": None}
