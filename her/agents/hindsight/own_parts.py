"""A user's sampler, goal strategy, explorer, inputs and planners, whose answers are checked."""

import copy
import functools
import inspect
import json
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from her.agents.hindsight.explorers import Explorer, Moment
from her.agents.hindsight.settings import HindsightSettings
from her.envs.task import Task
from her.errors import InputError
from her.formats.storage import State
from her.goals.point import Point, Reading
from her.inputs.input import UNITS, Input
from her.planners.planner import Planner
from her.replay.rows import Columns
from her.replay.store import ReplayBuffer
from her.replay.view import STRATEGIES, GoalStrategy, Replay, Sampler
from her.user_code import plugins
from her.user_code.portable import packed, unpacked, with_tensors

_ARGUMENTS = {
    "sampler": ("replay", "count", "rng"),
    "relabel": ("replay", "steps", "rng"),
    "explorer": ("actions", "moment", "rng"),
}
_PREFIX = "state."


class OwnParts:
    """`sampler`, `strategy` and `explorer` are None where the user has given none."""

    def __init__(self, settings: HindsightSettings, task: Task, columns: Columns) -> None:
        self._names = {role: getattr(settings, role) for role in _ARGUMENTS}
        self._names = {role: name for role, name in self._names.items() if name and name not in STRATEGIES}
        self._kwargs = {role: getattr(settings, f"{role}_kwargs") for role in self._names}
        self._goal_size = columns.desired.stop - columns.desired.start
        self._own: dict[str, Any] = {}
        self.sampler: Sampler | None = self._sample if "sampler" in self._names else None
        self.strategy: GoalStrategy | None = self._relabel if "relabel" in self._names else None
        self.explorer: Explorer | None = self._explore if "explorer" in self._names else None
        self.read_replay = bool(self._names.keys() - {"explorer"} or settings.aid)
        if self._names:
            # The trial has objects of its own, so that it leaves no trace in their state.
            self._own = {role: self._built(role, trial=True) for role in self._names}
            self._try(task, columns)
            self._own = {role: self._built(role, trial=False) for role in self._names}

    def states(self) -> Iterator[State]:
        """Of the parts that have a `state_dict`, on this rank."""
        for role, part in self._own.items():
            if hasattr(part, "state_dict"):
                state = {}
                tensors = []
                for key, value in part.state_dict().items():
                    if isinstance(value, torch.Tensor):
                        tensors.append(key)
                        value = value.detach().cpu().numpy()
                    state[_PREFIX + key] = value.item() if isinstance(value, np.generic) else value
                yield state | {"part": role, "tensors": tensors}

    def restore(self, saved: State) -> None:
        state = {key.removeprefix(_PREFIX): value for key, value in saved.items() if key.startswith(_PREFIX)}
        self._own[saved["part"]].load_state_dict(state | {key: torch.tensor(state[key]) for key in saved["tensors"]})

    def _built(self, role: str, trial: bool) -> Callable[..., Any]:
        """A class is built from its settings. A function gets them in each call."""
        part = plugins.load(self._names[role], role)
        kwargs = self._kwargs[role]
        who = self._who(role)
        if inspect.isclass(part):
            plugins.require_signature(part, f"{who}'s constructor", **kwargs)
            part = part(**kwargs)
            kwargs = {}
        elif trial:
            part = copy.deepcopy(part)
        if not callable(part):
            raise InputError(f"{who} needs a method __call__(self, {', '.join(_ARGUMENTS[role])}).")
        if hasattr(part, "state_dict") != hasattr(part, "load_state_dict"):
            raise InputError(f"{who} needs both state_dict and load_state_dict, for a resume to restore it.")
        plugins.require_signature(part, who, *_ARGUMENTS[role], **kwargs)
        return functools.partial(part, **kwargs) if kwargs else part

    def _try(self, task: Task, columns: Columns) -> None:
        episodes = task.random_episodes(2, min(task.horizon, 20))
        rng = np.random.default_rng(0)
        store = ReplayBuffer(columns, 2 * task.horizon, task.horizon, torch.device("cpu"))
        store.add([columns.pack(episode) for episode in episodes])
        starts = {key: np.stack([one.observations[key][0] for one in episodes]) for key in episodes[0].observations}
        trials: dict[str, Callable[[], Any]] = {
            "sampler": lambda: self._sample(Replay(store), 7, rng),
            "relabel": lambda: self._relabel(Replay(store), np.arange(store.steps), rng),
            "explorer": lambda: self._explore(
                np.zeros((2, task.action_spec.size)), Moment(starts, np.arange(2), 0, 0, np.arange(2)), rng
            ),
        }
        for role in self._own:
            try:
                trials[role]()
            except InputError:
                raise
            except Exception as error:
                raise InputError(
                    f"{self._who(role)} fails in a first trial: {error!r}. See docs/guides/ideas.md."
                ) from error
        for state in self.states():
            try:
                json.dumps([value for value in state.values() if not isinstance(value, np.ndarray)])
            except TypeError as error:
                raise InputError(
                    f"{self._who(state['part'])} has a state that cannot be saved ({error}). Let each value of its "
                    "state_dict be an array, a tensor, or made of numbers, text, lists and dicts."
                ) from error

    def _sample(self, replay: Replay, count: int, rng: np.random.Generator) -> np.ndarray:
        steps = self._checked("sampler", self._own["sampler"](replay, count, rng), (count,))
        if steps.dtype.kind not in "iu" or not ((steps >= 0) & (steps < len(replay))).all():
            raise InputError(f"{self._who('sampler')} must return whole numbers from 0 to len(replay) - 1.")
        return steps.astype(np.int64)

    def _relabel(self, replay: Replay, steps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        goals = self._own["relabel"](replay, steps, rng)
        return self._checked("relabel", goals, (len(steps), self._goal_size)).astype(np.float32)

    def _explore(self, actions: np.ndarray, moment: Moment, rng: np.random.Generator) -> np.ndarray:
        explored = self._checked("explorer", self._own["explorer"](actions, moment, rng), actions.shape)
        return explored.clip(-1, 1).astype(np.float32)

    def _checked(self, role: str, answer: Any, shape: tuple[int, ...]) -> np.ndarray:
        array = np.asarray(answer)
        if array.shape != shape or array.dtype.kind not in "iuf" or not np.isfinite(array).all():
            raise InputError(
                f"{self._who(role)} must return finite numbers of shape {list(shape)}, and it returned "
                f"{array.dtype} values of shape {list(array.shape)}."
            )
        return array

    def _who(self, role: str) -> str:
        return f"The {'goal strategy' if role == 'relabel' else role} {self._names[role]}"


def try_policy_part(part: Any, goal: Point, task: Task) -> None:
    """Refuses an input or a planner that cannot be saved, or whose answer has another shape than it declares."""
    rows: list[Any] = [
        np.zeros((2, size), np.float32) for size in (math.prod(task.shapes["observation"]), goal.size, goal.size)
    ]
    try:
        state: State = {}
        part = unpacked(json.loads(json.dumps(packed(part, state, ""))), state)
        if isinstance(part, Planner):
            answer = part.plan(np, Reading(*rows), np.zeros((2, part.memory_size), np.float32))
            shapes, declared = [one.shape for one in answer], [(2, goal.size), (2, part.memory_size)]
        elif not (isinstance(part, Input) and set(part.units) <= set(UNITS) and part.reads):
            raise TypeError(f"it must be a her.Planner, or a her.Input with `reads`, whose `units` are among {UNITS}")
        else:
            shapes, declared = [], [(2, len(part.units))] * 2
            for xp, item, own in ((np, part, rows), (torch, with_tensors(part), with_tensors(rows))):
                # What it has not declared is withheld, since the declaration decides where the input stands.
                hidden: Any = dict.fromkeys({"observation", "achieved", "desired"} - set(part.reads))
                answer = item.compute(xp, goal.shown(Reading(*own))._replace(**hidden))
                shapes.append(tuple(xp.concatenate(answer if isinstance(answer, list) else [answer], axis=1).shape))
        if shapes != declared:
            raise ValueError(f"for two rows it gave the shapes {shapes}, and not {declared}")
    except Exception as error:
        name = type(part).__name__
        raise InputError(f"{name} fails in a first trial: {error!r}. See docs/guides/ideas.md.") from error
