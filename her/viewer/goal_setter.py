"""Changes the goal of a task that has no method for that."""

from typing import Any

import numpy as np

from her.viewer.simulation import owners, simulation_in


class GoalSetter:
    """It writes to every attribute that held this goal, and to every position in the simulation that did."""

    def __init__(self, env: Any, goal: np.ndarray) -> None:
        def holds(value: Any) -> bool:
            is_numbers = isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size == goal.size
            return is_numbers and np.allclose(value.ravel(), goal, rtol=0, atol=1e-6)

        self._env, self._size = env, goal.size
        self._attributes = [(one, name) for one in owners(env, 1) for name, value in vars(one).items() if holds(value)]
        self._rows = [number for number, row in enumerate(self._positions()) if holds(row)]

    def __call__(self, goal: np.ndarray) -> None:
        for owner, name in self._attributes:  # a new array, since the old one may be a row of the task's own table
            old = getattr(owner, name)
            setattr(owner, name, goal.reshape(np.shape(old)).astype(np.asarray(old).dtype))
        positions = self._positions()
        for number in self._rows:
            positions[number][:] = goal

    def _positions(self) -> list[np.ndarray]:
        data = simulation_in(self._env)
        return [row[: self._size] for row in (*data.mocap_pos, *data.model.site_pos, *data.model.body_pos)]
