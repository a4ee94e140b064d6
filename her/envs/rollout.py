"""Plays whole episodes in lockstep, with one policy call a step."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from her.engine.stepping import BatchedEnv, Step
from her.errors import HerError
from her.policies.goal_policy import GoalPolicy
from her.policies.observations import Observations
from her.policies.policy import Policy

_HOLD_STEPS = 3


@dataclass(frozen=True)
class Episode:
    seed: int
    observations: Observations  # each [T + 1, ...]
    actions: np.ndarray  # [T, ...], as chosen, before decoding
    rewards: np.ndarray  # [T]
    success: np.ndarray  # [T]: 1, 0, or NaN where the task gave no flag
    terminated: bool  # false if a time limit ended it
    infos: list[dict[str, Any]]  # [T], or empty from the batched simulator
    unstable: bool = False  # MuJoCo reset the simulation on the way

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def ends(self) -> np.ndarray:
        """[T]: whether the step is terminal. A time limit does not make it so."""
        return np.append(np.zeros(len(self) - 1, bool), self.terminated)

    def matches(self, other: "Episode", tolerance: float = 0) -> bool:
        parts = ([one.success, one.rewards, *one.observations.values()] for one in (self, other))
        return all(
            a.shape == b.shape and np.allclose(a, b, rtol=0, atol=tolerance, equal_nan=True)
            for a, b in zip(*parts, strict=True)
        )


@dataclass
class Lockstep:
    """The progress of episodes that run side by side. The code that chooses actions can read it, and end them."""

    most_steps: float = math.inf  # for the episodes that run side by side, together
    running: np.ndarray = field(default_factory=lambda: np.arange(0))
    time: int = 0
    seeds: Sequence[int] = ()  # of the episodes that began together
    given_up: np.ndarray | bool = False  # for each running episode: whether this step is to be its last


def play(
    envs: BatchedEnv,
    seeds: Sequence[int],
    horizon: int,
    choose: Callable[[Observations], np.ndarray],
    decode: Callable[[np.ndarray], np.ndarray] = np.asarray,
    lockstep: Lockstep | None = None,
) -> list[Episode]:
    """One episode a seed. `decode` turns the chosen actions into the task's units."""
    lockstep = lockstep or Lockstep()
    groups = (seeds[start : start + envs.width] for start in range(0, len(seeds), envs.width))
    return [episode for group in groups for episode in _play_group(envs, group, horizon, choose, decode, lockstep)]


def play_policy(policy: Policy, envs: BatchedEnv, seeds: Sequence[int], horizon: int) -> Iterator[Episode]:
    """Without noise. A policy that remembers plays one episode at a time, unless it keeps a row for each."""
    width = 1 if policy.remembers and not isinstance(policy, GoalPolicy) else envs.width
    lockstep = Lockstep()
    before = lockstep.running

    def choose(observations: Observations) -> np.ndarray:
        nonlocal before
        if lockstep.time and len(lockstep.running) < len(before):
            going = np.isin(before, lockstep.running)
            policy.memory.update({name: rows[going] for name, rows in policy.memory.items()})
        before = lockstep.running
        return policy.choose(observations)

    for start in range(0, len(seeds), width):
        policy.reset()
        yield from play(envs, seeds[start : start + width], horizon, choose, lockstep=lockstep)
    policy.reset()


def _play_group(
    envs: BatchedEnv,
    seeds: Sequence[int],
    horizon: int,
    choose: Callable[[Observations], np.ndarray],
    decode: Callable[[np.ndarray], np.ndarray],
    lockstep: Lockstep,
) -> list[Episode]:
    lockstep.seeds = seeds
    first = current = envs.reset(seeds)
    running = np.arange(len(seeds))
    _require_finite(first, seeds, running, "at reset")
    owners = []
    actions = []
    most_steps = lockstep.most_steps
    steps: list[Step] = []
    while len(running) and len(steps) < horizon and (not steps or len(running) <= most_steps):
        most_steps -= len(running)
        lockstep.running = running
        lockstep.time = len(steps)
        chosen = choose(current)
        step = envs.step(decode(chosen), running)
        owners.append(running)
        actions.append(chosen)
        steps.append(step)
        _require_finite(step.observations | {"reward": step.rewards}, seeds, running, f"at step {len(steps)}")
        current = step.observations
        going = ~(step.terminated | step.truncated | lockstep.given_up)
        if not going.all():
            running = running[going]
            current = {key: value[going] for key, value in current.items()}

    owner = np.concatenate(owners)
    all_actions = np.concatenate(actions)
    observations = {key: np.concatenate([step.observations[key] for step in steps]) for key in first}
    rewards, success, terminated = (
        np.concatenate([getattr(step, name) for step in steps]) for name in ("rewards", "success", "terminated")
    )
    infos = [info for step in steps for info in step.infos or ()]
    episodes = []
    for index, seed in enumerate(seeds):
        own = np.flatnonzero(owner == index)
        seen = {key: np.concatenate([first[key][index, None], observations[key][own]]) for key in first}
        own_infos = [infos[row] for row in own] if infos else []
        ended = bool(terminated[own[-1]])
        episodes.append(
            Episode(seed, seen, all_actions[own], rewards[own], success[own], ended, own_infos, envs.unstable(index))
        )
    return episodes


def _require_finite(values: Observations, seeds: Sequence[int], running: np.ndarray, when: str) -> None:
    for name, rows in values.items():
        if rows.dtype == np.uint8:
            continue
        usable = np.abs(rows) < 3e38  # false for NaN too; replay stores float32
        if not usable.all():
            seed = seeds[running[np.argwhere(~usable)[0][0]]]
            raise HerError(
                f"The task returned NaN or infinity in its {name}, {when} of the episode with seed {seed}. "
                "Mend the task; files saved so far are unaffected."
            )


def held_random(size: int, rng: np.random.Generator) -> Callable[[int], np.ndarray]:
    """A source of uniform actions [n, size] that repeats each for a few steps, which covers more ground."""
    steps = itertools.count()
    held = np.empty((0, size), np.float32)

    def actions(count: int) -> np.ndarray:
        nonlocal held
        if next(steps) % _HOLD_STEPS == 0 or len(held) != count:
            held = rng.uniform(-1, 1, (count, size)).astype(np.float32)
        return held

    return actions
