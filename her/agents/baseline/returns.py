"""Returns and advantages of one episode."""

import numpy as np


def discounted_sums(values: np.ndarray, factor: float | np.ndarray) -> np.ndarray:
    """For each t, values[t] + factor values[t + 1] + ... Shapes: [T] and a number, or [T, heads] and [heads]."""
    sums = np.array(values, np.float64)
    for t in reversed(range(len(sums) - 1)):
        sums[t] += factor * sums[t + 1]
    return sums


def advantages(rewards: np.ndarray, values: np.ndarray, terminated: bool, gammas: np.ndarray, lam: float) -> np.ndarray:
    """GAE [T, heads], from rewards [T] and values [T + 1, heads]. A time limit is no ending: it bootstraps."""
    next_values = values[1:].copy()
    if terminated:
        next_values[-1] = 0
    return discounted_sums(rewards[:, None] + gammas * next_values - values[:-1], gammas * lam)


def hyperbolic_heads(k: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Discounts and weights such that sum(weights * discounts**t) is about 1 / (1 + k t).

    That is the integral of exp(-u) exp(-u k t) over u > 0, so Gauss-Laguerre quadrature gives both.
    """
    nodes, weights = np.polynomial.laguerre.laggauss(count)
    return np.exp(-k * nodes), weights
