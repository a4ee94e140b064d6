"""Reads Minari datasets of episodes."""

import contextlib
import dataclasses
import json
import math
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from her.engine.device import require_memory
from her.envs import fit
from her.envs.batch import success_flag
from her.envs.rollout import Episode
from her.envs.spaces import action_spec_for, observation_spec_for
from her.envs.task import Task
from her.errors import InputError, suggestion
from her.formats import limits, storage

_INSTALL = "run `pip install '.[minari]'` in the checkout"
_EPISODE_BYTES = 2000  # of the objects around an episode's arrays
_STEP_BYTES = 64  # of the reward, the success flag and replay's indices
_ALLOCATOR_BYTES = 24  # that an object takes beyond its own size


def import_minari() -> Any:
    try:
        import h5py  # noqa: F401
        import minari
        import minari.dataset._storages
        import minari.namespace
    except ImportError as error:
        raise InputError(f"Datasets need Minari: {_INSTALL}.") from error
    return minari


def dataset_folder(dataset_id: str) -> Path:
    """Where Minari keeps, or would keep, this dataset."""
    try:
        return Path(import_minari().storage.get_dataset_path(dataset_id)).absolute()
    except OSError as error:  # Minari makes its root folder
        raise InputError(
            f"Cannot keep datasets in {error.filename}: {error.strerror}. Set MINARI_DATASETS_PATH to another folder."
        ) from error


def open_dataset(name: str) -> Any:
    """A local Minari dataset, named by its id or its folder. Its episodes are not read yet."""
    minari = import_minari()
    places = [dataset_folder(name), Path(name).expanduser()]
    data = next((place / "data" for place in places if (place / "data").is_dir()), None)
    if data is None:
        with warnings.catch_warnings(action="ignore"):
            hint = suggestion(name, minari.list_local_datasets())
        raise InputError(
            f"There is no local Minari dataset {name}.{hint} Make one with `her record`, or fetch a published one "
            f"with `minari download {name}`. That needs Minari's hf extra: {_INSTALL}."
        )
    if (data.parent / "meta/info.json").is_file() and not (data / "metadata.json").exists():
        raise InputError(
            f"The dataset {name} is in LeRobot's format, and her reads Minari's. Convert its episodes with "
            "minari.create_dataset_from_buffers."
        )
    with _reading(name):
        _require_plain_data(name, data, minari)
        return minari.MinariDataset(data)


def read_dataset(name: str, task: Task) -> list[Episode]:
    """Its episodes, with actions in [-1, 1] or as indices."""
    return with_own_first_goals(read_as_stored(name, task))


def read_as_stored(name: str, task: Task, holders: int = 1) -> list[Episode]:
    """`holders` is how many ranks on this host will keep the episodes."""
    dataset = open_dataset(name)
    with _reading(name):
        _require_same_spaces(name, dataset, task)
        _require_memory(name, dataset, holders, _step_bytes(task))
    episodes = []
    recordings = dataset.iterate_episodes()
    for number in dataset.episode_indices:
        with _reading(name, f"in episode {number}: "):
            if not len(recorded := next(recordings)):
                continue
            episodes.append(_episode(recorded, task))
        if len(episodes) == 1:  # only an episode shows what the infos take
            _require_memory(name, dataset, holders, _step_bytes(task) + _info_bytes(episodes[0].infos[0]))
    if not episodes:
        raise InputError(f"The dataset {name} is empty. Record some episodes first.")
    return episodes


def with_own_first_goals(episodes: list[Episode]) -> list[Episode]:
    """Mends episodes that start with the previous one's goal. If they do not, it returns the same list.

    Minari cuts a continuing task into episodes by repeating the last observation, as in D4RL's point mazes.
    """
    goals = [one.observations["desired_goal"] for one in episodes if "desired_goal" in one.observations]
    # The last row is left out, since it may show the next goal. One-step episodes are too short to judge.
    stale = [(rows[0] != rows[1]).any() and (rows[1:-1] == rows[1]).all() for rows in goals[1:] if len(rows) > 2]
    if sum(stale) <= len(stale) / 2:
        return episodes
    mended = (np.concatenate([rows[1:2], rows[1:]]) for rows in goals)
    return [
        dataclasses.replace(one, observations=one.observations | {"desired_goal": rows})
        for one, rows in zip(episodes, mended, strict=True)
    ]


@contextlib.contextmanager
def _reading(name: str, place: str = "") -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        missing = getattr(error.__context__, "name", None) or error.name or error
        raise InputError(f"Reading the dataset {name} needs {missing}, which is not installed: {_INSTALL}.") from error
    except Exception as error:  # Minari and h5py raise many kinds
        if isinstance(error, InputError) and not place:
            raise
        cause = str(error) if isinstance(error, ValueError) else repr(error)
        raise InputError(f"The dataset {name} is damaged ({place}{cause}). Record or download it again.") from error


def _step_bytes(task: Task) -> int:
    """A step is held as it was read, and again in replay. This leaves out its info."""
    spec = task.observation_spec
    seen = sum(math.prod(shape) * (2 if spec.dtype(key) is np.uint8 else 12) for key, shape in spec.shapes.items())
    return seen + 12 * task.action_spec.low.size + _STEP_BYTES


def _info_bytes(value: Any) -> int:
    """Keys are left out, since all steps share them."""
    own = sys.getsizeof(value) + _ALLOCATOR_BYTES
    if isinstance(value, dict):
        return own + sum(map(_info_bytes, value.values()))
    return own + getattr(value, "nbytes", 0)  # a row of an array does not count its data


def _require_memory(name: str, dataset: Any, holders: int, step_bytes: int) -> None:
    needed = holders * (dataset.total_steps * step_bytes + dataset.total_episodes * (step_bytes + _EPISODE_BYTES))
    what = f"The dataset {name} has {dataset.total_steps:,} steps, which on {holders} rank(s)"
    require_memory(needed, torch.device("cpu"), what, "Use fewer episodes, or fewer ranks.")


def _require_plain_data(name: str, data: Path, minari: Any) -> None:
    metadata = json.loads(storage.read_bytes(data / "metadata.json", limits.METRICS_BYTES, "dataset's metadata"))
    # To find a missing space, Minari would build the dataset's env_spec, which can name any function.
    if missing := [key for key in ("observation_space", "action_space") if not isinstance(metadata.get(key), str)]:
        raise InputError(
            f"The dataset {name} does not state its {missing[0]}, and finding that out would run code that the "
            "dataset names. Record it again, or add the space to its metadata.json."
        )
    if metadata["minari_version"] not in minari.supported_dataset_versions:
        raise InputError(
            f"The dataset {name} is from Minari {metadata['minari_version']}, which the installed Minari "
            f"{minari.__version__} does not support. Install a Minari that does, or record the dataset again."
        )
    if metadata["data_format"] not in (formats := minari.dataset._storages.get_storage_keys()):
        raise InputError(
            f"The dataset {name} is stored as {metadata['data_format']}, and Minari {minari.__version__} reads "
            f"{', '.join(formats)}. Install a Minari that reads it, or convert the dataset."
        )


def _require_same_spaces(name: str, dataset: Any, task: Task) -> None:
    own = task.observation_spec
    theirs = observation_spec_for(dataset.observation_space, name, images=bool(own.images))
    observation_spec = (
        own if dataset.observation_space == task.env.observation_space or own.reads_part_of(theirs) else theirs
    )
    if differences := fit.misfits(task, observation_spec, {"action": action_spec_for(dataset.action_space, name)}):
        origin = dataset.env_spec.id if dataset.env_spec else None
        remedy = "Record one on this task."
        if origin and origin != task.name.rpartition(":")[2]:
            remedy = f"It was recorded on {origin}: use --env {origin}, or record one on this task."
        raise InputError(
            f"The dataset {name} is for other spaces than {task.name}'s: {', '.join(differences)}. {remedy}"
        )


def _episode(recorded: Any, task: Task) -> Episode:
    length = len(recorded)
    (low, high) = task.action_spec
    spec = task.observation_spec
    parts = spec.parts(recorded.observations)
    observations: dict[str, np.ndarray] = {}
    for key, shape in spec.shapes.items():
        if key not in parts:
            raise ValueError(f"its observations lack {key}")
        if np.size(parts[key]) != (length + 1) * math.prod(shape):
            raise ValueError(
                f"its {key} has shape {np.shape(parts[key])}, and {length} steps need {(length + 1, *shape)}"
            )
        observations[key] = np.asarray(parts[key], spec.dtype(key)).reshape(length + 1, *shape)
    actions = np.asarray(recorded.actions, float)
    if task.action_spec.discrete:
        actions = actions.reshape(length) - low
        if not np.isin(actions, np.arange(task.action_spec.size)).all():
            raise ValueError("it holds an action outside its space")
    else:
        if actions.size != length * low.size:
            raise ValueError(f"its actions have shape {actions.shape}, and its space has {low.shape}")
        actions = actions.reshape(length, *low.shape)
        actions = ((2 * actions - (high + low)) / np.where(high > low, high - low, 1)).reshape(length, -1)
        actions = np.where(np.isfinite(actions), actions.clip(-1, 1), np.nan)
    rewards = np.asarray(recorded.rewards, float).reshape(length)
    if not all(np.isfinite(values).all() for values in (*observations.values(), actions, rewards)):
        raise ValueError("it holds NaN or infinity")
    # Counted from the end, since the first info may be the reset's.
    infos = [_row(recorded.infos or {}, t - length) for t in range(length)]
    success = np.array([success_flag(info) for info in infos])
    ended = bool(recorded.terminations[-1])
    return Episode(int(recorded.id), observations, actions, rewards, success, ended, infos)


def _row(infos: dict[str, Any], index: int) -> dict[str, Any]:
    return {key: _row(value, index) if isinstance(value, dict) else value[index] for key, value in infos.items()}
