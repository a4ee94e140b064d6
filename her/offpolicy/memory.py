"""Refuses settings that cannot fit in memory, before anything is allocated."""

import torch

from her.engine.context import Context
from her.engine.device import memory_bytes
from her.errors import InputError

_SETTINGS = {
    "replay": "replay_size",
    "batches": "batch_size or updates_per_cycle",
    "networks": "hidden_size, hidden_layers or batch_size",
}


def require_memory(context: Context, replay_device: torch.device, **needs: int) -> None:
    """`needs` holds one learner's bytes for its replay, batches and networks."""
    if not context.learns:
        return
    homes = {"replay": replay_device, "batches": replay_device, "networks": context.device}
    for device in dict.fromkeys(homes.values()):
        parts = {name: size for name, size in needs.items() if homes[name] == device}
        sharing = context.group.local_size
        if device.type == "cuda":
            sharing = -(-sharing // torch.cuda.device_count())
        needed, available = sharing * sum(parts.values()), memory_bytes(device)
        if needed > available:
            largest = max(parts, key=parts.__getitem__)
            raise InputError(
                f"These settings need {needed / 1e9:,.1f} GB of {device.type} memory for {sharing} learner(s), "
                f"mostly for {largest}, and there is {available / 1e9:,.1f} GB. Lower {_SETTINGS[largest]}."
            )
