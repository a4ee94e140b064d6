"""Random actions, and noise on a policy's actions. All are in [-1, 1]."""

import itertools
from collections.abc import Callable

import numpy as np

_HOLD_STEPS = 3


def explore(actions: np.ndarray, noise: float, random_share: float, rng: np.random.Generator) -> np.ndarray:
    """Adds Gaussian noise to actions [n, size], and replaces some by uniform ones."""
    noisy = (actions + rng.normal(0, noise, actions.shape)).clip(-1, 1)
    replaced = rng.random((len(actions), 1)) < random_share
    return np.where(replaced, rng.uniform(-1, 1, actions.shape), noisy).astype(np.float32)


def held_random(size: int, rng: np.random.Generator) -> Callable[[int], np.ndarray]:
    """A source of uniform actions [n, size] that repeats each for a few steps, which covers more ground."""
    steps, held = itertools.count(), np.empty((0, size), np.float32)

    def actions(count: int) -> np.ndarray:
        nonlocal held
        if next(steps) % _HOLD_STEPS == 0 or len(held) != count:
            held = rng.uniform(-1, 1, (count, size)).astype(np.float32)
        return held

    return actions
