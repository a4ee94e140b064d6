"""Fits a recipe to the number of ranks.

Left alone, n ranks would make each update on n times the samples, and so make n times fewer for each step. Past a few
hundred samples a larger batch teaches little more. So each rank's batch shrinks by about the root of n, and it
makes that many times the updates: a step is replayed as often as on one rank.

Separate learners make the updates that the ranks which roll out would make, and share those ranks' samples.
"""

import math
from collections.abc import Container
from typing import Any

from her.agents.hindsight.settings import HindsightSettings
from her.engine.context import Context

_MOST = 4  # with a still smaller batch, an update would take no less time


def for_ranks(settings: HindsightSettings, context: Context, given: Container[str]) -> dict[str, Any]:
    """The values that change. A fixed number of updates, such as the paper's, is left alone."""
    if settings.updates_per_cycle:
        return {}
    factor = min(round(math.sqrt(context.collectors)), _MOST)
    # Every learner needs an episode of each cycle.
    fewest = math.ceil(context.learners / context.collectors)
    fitted: dict[str, Any] = {
        "batch_size": math.ceil(settings.batch_size * context.collectors / context.learners / factor),
        "updates_per_step": round(settings.updates_per_step * factor, 6),
        "episodes_per_cycle": max(math.ceil((settings.episodes_per_cycle or 1) / factor), fewest),
    }
    # A rival has values of its own, and only those that differ from the run's are listed.
    rival = dict(settings.rival)
    if "updates_per_step" in rival:
        rival["updates_per_step"] = round(rival["updates_per_step"] * factor, 6)
        fitted["rival"] = rival
    return {name: value for name, value in fitted.items() if name not in given and value != getattr(settings, name)}
