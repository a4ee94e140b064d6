"""Times contestants against each other on a machine whose speed drifts."""

import statistics
import time
from collections.abc import Callable, Mapping

# Does some work, and returns how much it did and the seconds that count.
Contestant = Callable[[], tuple[float, float]]


def timed(work: Callable[[], object], repeats: int, amount: float = 1) -> Contestant:
    def contestant() -> tuple[float, float]:
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        return repeats * amount, time.perf_counter() - start

    return contestant


def median_rates(contestants: Mapping[str, Contestant], rounds: int) -> dict[str, float]:
    """Each contestant's median amount a second, taking turns, after one round of warm-up."""
    results = [{name: run() for name, run in contestants.items()} for _ in range(rounds + 1)][1:]
    return {name: statistics.median(r[name][0] / r[name][1] for r in results) for name in contestants}
