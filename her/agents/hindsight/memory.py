"""Refuses settings that cannot fit in memory, before anything is allocated."""

import math

import torch

from her.agents.hindsight.parts import Parts
from her.agents.hindsight.settings import MOST_UPDATES_AT_ONCE
from her.engine.context import Context
from her.engine.device import require_memory
from her.envs.task import Task
from her.goals.point import GOAL_KEYS
from her.policies.observations import ObservationSpec

_SETTINGS = {
    "replay": "replay_size",
    "batches": "batch_size or updates_per_cycle",
    "networks": "hidden_size, hidden_layers or batch_size",
}


def require_room(
    parts: Parts, task: Task, context: Context, replay_device: torch.device, rows: int, critics: int
) -> None:
    settings = parts.settings
    units = settings.hidden_size * settings.hidden_layers
    width = parts.layout.width
    # A network has a target, gradients and Adam's moments, and keeps activations for a batch.
    network = 6 * settings.hidden_size * (units + width) + 4 * units * settings.batch_size
    filled = min(rows, context.budget / context.learners)  # frames take memory only as they come
    needs = {
        "replay": 4 * rows * (parts.columns.width + 6) + filled * _frame_bytes(task.observation_spec),
        "batches": 4 * (settings.updates_per_cycle or MOST_UPDATES_AT_ONCE) * settings.batch_size * width,
        "networks": 4 * (1 + critics) * network,
    }
    homes = {"replay": replay_device, "batches": replay_device, "networks": context.device}
    for device in dict.fromkeys(homes.values()):
        own = {name: size for name, size in needs.items() if homes[name] == device}
        sharing = context.gpu_sharers if device.type == "cuda" else context.group.local_size
        largest = max(own, key=own.__getitem__)
        remedy = f"Most is for {largest}. Lower {_SETTINGS[largest]}."
        require_memory(sharing * sum(own.values()), device, f"With {sharing} learner(s), these settings", remedy)


def _frame_bytes(spec: ObservationSpec) -> int:
    """Of one step. A desired goal rarely changes, and an achieved one is usually the observed image."""
    shapes = [spec.shapes[key] for key in spec.images if key not in GOAL_KEYS]
    if spec.image_goals and spec.shapes["achieved_goal"] not in shapes:
        shapes.append(spec.shapes["achieved_goal"])
    return sum(map(math.prod, shapes))
