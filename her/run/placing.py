"""Decides which ranks learn, and on which devices."""

import socket

from her.engine.comm import Communicator
from her.engine.context import Context
from her.engine.device import choose_device, gpu_identity, usable_cores
from her.errors import InputError
from her.settings.run import RunSettings

_MOST_GPU_SHARERS = 3  # a GPU serves one process at a time, and every update waits for all of them


def place_ranks(settings: RunSettings, world: Communicator, images: bool) -> tuple[Context, str]:
    """This rank's context, and a phrase that describes its device."""
    learners = settings.learners or world.size
    wanted = settings.device if world.rank < learners else "cpu"
    gpus = world.allgather(None if wanted == "cpu" else gpu_identity(world.local_rank))
    most = max((gpus.count(gpu) for gpu in gpus if gpu), default=0)
    crowded = most > _MOST_GPU_SHARERS
    # An update on images is so long that it is worth waiting for a turn on the GPU.
    avoided = crowded and settings.device == "auto" and not images
    with world.together():
        if learners > world.size:
            raise InputError(f"learners must be at most the number of ranks, {world.size}, not {learners}.")
        device, description = choose_device("cpu" if avoided else wanted, world.local_rank)
    on_gpu = device.type == "cuda"
    world.first(learners).use_device_memory(settings.cuda_aware_mpi, on_gpu)
    if avoided:
        description += f" (auto: {most} learners would take turns on one GPU; see --learners and --device)"
    elif crowded and on_gpu:
        world.note(
            f"warning: {most} learners take turns on one GPU, which can be slower than the CPU. "
            "Add --learners 1, so that the other ranks only roll out, or --device cpu."
        )
    _warn_if_crowded(world, settings.threads)
    sharers = gpus.count(gpus[world.rank]) if on_gpu else 1
    context = Context(world, learners, device, settings.seed, settings.cuda_graphs and on_gpu, settings.steps, sharers)
    return context, description


def _warn_if_crowded(world: Communicator, threads: int) -> None:
    places = world.allgather((socket.gethostname(), usable_cores()))
    for host in dict.fromkeys(name for name, _ in places):
        allowed = [cores for name, cores in places if name == host]
        cores = len(set().union(*allowed))
        if len(allowed) * threads > cores:
            each = f" of {threads} threads" if threads > 1 else ""
            world.note(
                f"warning: {len(allowed)} ranks{each} share {cores} cores. The run will finish, "
                "but more ranks than cores only slow it down."
            )
            return
