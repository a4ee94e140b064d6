"""What every policy has. Policies use NumPy only, so they load without torch, MuJoCo or MPI."""

import math
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from her.arrays import relu
from her.errors import InputError
from her.formats import storage
from her.formats.storage import State
from her.policies.actions import ActionSpec
from her.policies.episodes import after_jumps, selected
from her.policies.observations import Observations, ObservationSpec
from her.policies.pacing import Pace

FILE_NAME = "policy.safetensors"
FORMAT_VERSION = 4

Layers = list[tuple[np.ndarray, np.ndarray]]  # weights [inputs, outputs] and biases


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    KIND: ClassVar[str]

    observation_spec: ObservationSpec
    action_spec: Any  # an ActionSpec, or one for each agent
    # Where it came from: task id and keyword arguments, package versions, steps and score.
    origin: dict[str, Any] = field(default_factory=dict, kw_only=True)
    # The file that it was loaded from. Code that such a policy's origin names needs the user's trust.
    file: Path | None = field(default=None, kw_only=True)
    function: str | None = field(default=None, kw_only=True)  # the name of its task's factory, in this process
    # If it remembers: the most that each column of a reading changed in one step of training.
    largest_step: np.ndarray | None = field(default=None, kw_only=True)
    # Of the current episodes, a row each. A row of zeros is an episode that has not begun.
    memory: dict[str, np.ndarray] = field(default_factory=dict, init=False)

    def act(self, observation: Any) -> Any:
        """The action, in the task's units, for one Gymnasium observation or a batch of them."""
        observations, batch = self.observation_spec.checked(observation, self.origin.get("env", "another task"))
        self.notice_resets(observations)
        actions = self.choose(observations)
        return actions.reshape(batch + actions.shape[1:])[()]

    def reset(self, rows: Any = None) -> None:
        """Forgets the episode so far. In a batch, it does so for all rows or for those that `rows` selects."""
        if rows is None:
            self.memory.clear()
        for kept in self.memory.values():
            kept[selected(rows, len(kept))] = 0

    def notice_resets(self, observations: Observations) -> None:
        """Starts afresh where a reading cannot follow from the last one, as when a caller has forgotten `reset`."""
        spec = self.observation_spec
        if self.remembers and spec.form != "image":
            readings = spec.numbers(observations)
            goal = spec.encoded("desired_goal", observations["desired_goal"]).shape[1] if spec.form == "goal" else 0
            track = self.recalled("track", np.zeros((len(readings), 1 + 2 * readings.shape[1])))
            jumped, track = after_jumps(readings, track, self.largest_step, goal)
            self.reset(jumped)
            self.memory["track"] = track

    @property
    def period(self) -> float | None:
        """The seconds between two actions in training, if that is known."""
        return self.origin.get("period")

    def paced(
        self,
        period: float | None = None,
        *,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], object] = time.sleep,
    ) -> Pace:
        """For a control loop: `for late in policy.paced()`."""
        period = self.period if period is None else period
        if period is None:
            raise InputError("This policy does not know its period. Pass the seconds that a step took in training.")
        if not (isinstance(period, Real) and 0 < period < math.inf):
            raise InputError(f"The period must be a number of seconds above 0, not {period!r}.")
        return Pace(float(period), clock, sleep)

    @property
    def memory_size(self) -> int:
        """Of each row of the memory that `step` takes."""
        return 0

    @property
    def remembers(self) -> bool:
        """Whether an action depends on the episode's earlier observations."""
        return self.memory_size > 0

    @property
    def action_specs(self) -> dict[str, ActionSpec]:
        return self.action_spec if isinstance(self.action_spec, dict) else {"action": self.action_spec}

    def choose(self, observations: Observations) -> np.ndarray:
        """Actions [n, ...] in the task's units, for checked observations [n, ...]."""
        count = len(next(iter(observations.values())))
        memory = self.recalled("row", np.zeros((count, self.memory_size), np.float32))
        actions, memory = self.step(observations, memory)
        if self.memory_size:
            self.memory["row"] = memory
        return actions

    def step(self, observations: Observations, memory: Any) -> tuple[Any, Any]:
        """The actions and the next memory, which starts as zeros. It changes nothing, and takes tensors too."""
        raise NotImplementedError

    def recalled(self, name: str, blank: np.ndarray) -> np.ndarray:
        kept = self.memory.get(name, blank)
        if len(kept) != len(blank):
            raise InputError(
                f"This policy remembers the last steps of {len(kept)} episode(s), and is now given {len(blank)}. "
                "Keep each episode in its row of the batch, and call policy.reset() before a batch of another size."
            )
        return kept

    def state(self) -> State:
        raise NotImplementedError

    @classmethod
    def from_state(cls, state: State) -> Self:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        shared: State = {"kind": self.KIND, "origin": self.origin, "observation_spec": vars(self.observation_spec)}
        shared["largest_step"] = self.largest_step
        storage.write_state(Path(path), "policy", FORMAT_VERSION, self.state() | shared)

    def window(self, newest: np.ndarray, length: int) -> np.ndarray:
        """The last `length` values [n, length, ...], oldest first. An episode's first stands for those before it."""
        newest = newest[:, None]
        if length == 1:
            return newest
        first = newest.repeat(length, 1)
        kept = self.recalled("window", first)
        begun = self.memory.get("begun", np.zeros(len(first), bool))
        kept[~begun] = first[~begun]
        self.memory.update(window=np.concatenate([kept[:, 1:], newest], 1), begun=np.ones(len(first), bool))
        return self.memory["window"]


def through(layers: Layers, x: Any) -> Any:
    """Linear layers with ReLU between them. Rows of the first weight that `x` lacks meet zeros."""
    (weight, bias), *later = layers
    x = x @ weight[: x.shape[1]] + bias
    for weight, bias in later:
        x = relu(x) @ weight + bias
    return x


def layers_state(layers: Layers, prefix: str = "") -> State:
    state: State = {f"{prefix}layers": len(layers)}
    for index, (weight, bias) in enumerate(layers):
        state |= {f"{prefix}weight.{index}": weight, f"{prefix}bias.{index}": bias}
    return state


def saved_layers(state: Mapping[str, Any], prefix: str = "") -> Layers:
    return [(state[f"{prefix}weight.{i}"], state[f"{prefix}bias.{i}"]) for i in range(state[f"{prefix}layers"])]
