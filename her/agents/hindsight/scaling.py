"""Fits a recipe to the number of ranks.

Left alone, n ranks would make each update on n times the samples, and so make n times fewer for each step. Past a few
hundred samples a larger batch teaches little more. So each rank's batch shrinks by about the root of n, and it
makes that many times the updates: a step is replayed as often as on one rank.
"""

import math
from collections.abc import Container
from typing import Any

from her.agents.hindsight.settings import HindsightSettings
from her.engine.context import Context

_MOST = 4  # with a still smaller batch, an update would take no less time


def for_ranks(settings: HindsightSettings, context: Context, given: Container[str]) -> dict[str, Any]:
    """The values that change. Separate learners, and a fixed number of updates such as the paper's, are left alone."""
    factor = min(round(math.sqrt(context.learners)), _MOST)
    if factor == 1 or context.split or settings.updates_per_cycle:
        return {}
    fitted: dict[str, Any] = {
        "batch_size": math.ceil(settings.batch_size / factor),
        "updates_per_step": round(settings.updates_per_step * factor, 6),
        "episodes_per_cycle": math.ceil((settings.episodes_per_cycle or 1) / factor),
    }
    # A rival has values of its own, and only those that differ from the run's are listed.
    rival = dict(settings.rival)
    if "updates_per_step" in rival:
        rival["updates_per_step"] = round(rival["updates_per_step"] * factor, 6)
        fitted["rival"] = rival
    return {name: value for name, value in fitted.items() if name not in given}
