"""Saves and loads all that a resume needs. Only rank 0 touches the disk.

A checkpoint is written beside the last one and swapped in by renaming, so a kill or a full disk at any
moment leaves a whole one.
"""

import functools
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path

from her.agents.cycle import Agent
from her.engine.comm import Communicator
from her.formats import storage
from her.formats.storage import State
from her.policies.policy import FILE_NAME as POLICY_FILE
from her.policies.policy import Policy

FORMAT_VERSION = 3
FOLDER = "checkpoint"
_DRAFT = ".checkpoint.new"
_PREVIOUS = ".checkpoint.old"
RUN_FILE = "run.safetensors"
_ALGORITHM = "algorithm.safetensors"


def save(folder: Path, world: Communicator, algorithm: Agent, policy: Policy, run: State) -> None:
    draft = folder / _DRAFT
    chunks = []
    try:
        with world.together():
            if world.rank == 0:
                with storage.writing(draft):
                    draft.mkdir()
        for owner, index, chunk in _experience(world, algorithm):
            chunks.append((index, owner))
            with world.together():
                if world.rank == 0:
                    _write(draft / _chunk_name(index, owner), chunk)
        with world.together():
            if world.rank == 0:
                policy.save(draft / POLICY_FILE)
                _write(draft / _ALGORITHM, algorithm.state())
                # Sorted by age, so that merged replays still drop their oldest episodes first.
                _write(draft / RUN_FILE, run | {"chunks": sorted(chunks)})
                _swap_in(folder)
    finally:
        if world.rank == 0:
            shutil.rmtree(draft, ignore_errors=True)


def load(folder: Path) -> tuple[State, State] | None:
    """The run's and the algorithm's state, or None if the run ended before its first checkpoint."""
    current = folder / FOLDER
    previous = folder / _PREVIOUS
    with storage.writing(folder):
        if previous.exists() and not current.exists():  # killed between the two renames
            previous.rename(current)
    for leftover in (previous, folder / _DRAFT):
        shutil.rmtree(leftover, ignore_errors=True)
    return (_read(current / RUN_FILE), _read(current / _ALGORITHM)) if current.exists() else None


def has_replay(folder: Path, run: State) -> bool:
    return bool(run["chunks"]) and all((folder / FOLDER / _chunk_name(*chunk)).is_file() for chunk in run["chunks"])


def load_experience(folder: Path, world: Communicator, algorithm: Agent, run: State) -> None:
    for index, owner in run["chunks"]:
        algorithm.absorb(world.on_rank_0(functools.partial(_read, folder / FOLDER / _chunk_name(index, owner))), owner)


def _experience(world: Communicator, algorithm: Agent) -> Iterator[tuple[int, int, State]]:
    """Brings every rank's chunks to rank 0, one at a time."""
    own = algorithm.experience()
    for owner in range(world.size):
        for index in itertools.count():
            chunk = next(own, None) if world.rank == owner else None
            if world.broadcast(chunk is None, root=owner):
                break
            if owner > 0:
                gathered = world.gather(chunk)
                chunk = gathered[owner] if gathered else None
            yield owner, index, chunk or {}


def _swap_in(folder: Path) -> None:
    current = folder / FOLDER
    draft = folder / _DRAFT
    previous = folder / _PREVIOUS
    with storage.writing(current):
        storage.sync_folder(draft)
        if current.exists():
            current.rename(previous)
        draft.rename(current)
        storage.sync_folder(folder)
    shutil.rmtree(previous, ignore_errors=True)


def _chunk_name(index: int, owner: int) -> str:
    return f"replay-{owner}-{index}.safetensors"


def _write(path: Path, state: State) -> None:
    storage.write_state(path, "checkpoint", FORMAT_VERSION, state)


def _read(path: Path) -> State:
    return storage.read_state(path, "checkpoint", FORMAT_VERSION)
