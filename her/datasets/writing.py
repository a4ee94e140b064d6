"""Writes played episodes as a Minari dataset, which appears whole or not at all."""

import contextlib
import functools
import io
import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from her.datasets.reading import dataset_folder, import_minari
from her.envs.rollout import Episode
from her.envs.task import Task
from her.errors import InputError
from her.formats import storage
from her.policies.entries import plain_array
from her.user_code.patching import replaced


def require_new(dataset_id: str) -> Path:
    """The folder that this dataset will take."""
    minari = import_minari()
    try:
        minari.dataset.minari_dataset.parse_dataset_id(dataset_id)
    except (ValueError, TypeError) as error:
        raise InputError(f"{dataset_id} is not a Minari id. Write name-v0, or namespace/name-v0.") from error
    folder = dataset_folder(dataset_id)
    if folder.exists():
        raise InputError(f"The dataset {dataset_id} exists already, in {folder}. Raise its version, or delete it.")
    return folder


def write_dataset(
    dataset_id: str,
    task: Task,
    episodes: Sequence[Episode],
    seen: list[list[Any]],
    algorithm: str,
    period: float | None,
) -> Path:
    minari = import_minari()
    folder = require_new(dataset_id)
    space = task.env.observation_space
    spec = task.observation_spec
    if spec.form == "goal":  # without the keys that the policy ignores
        used = {entry.path[0] for entry in spec.sources.get("observation", ())} | spec.shapes.keys()
        used |= {path[0] for path in spec.images.values()}
        space = gym.spaces.Dict({key: part for key, part in space.items() if key in used})
    buffers = []
    for number, episode in enumerate(episodes):
        last = np.arange(len(episode)) == len(episode) - 1
        buffers.append(
            minari.data_collector.EpisodeBuffer(
                id=number,
                seed=episode.seed,
                observations=_stacked(space, seen[number]),
                actions=episode.actions,
                rewards=episode.rewards.tolist(),
                terminations=(last & episode.terminated).tolist(),
                truncations=(last & (not episode.terminated)).tolist(),
                infos=_stacked_infos(episode.infos),
            )
        )
    # Minari warns of a missing author, among other things.
    with warnings.catch_warnings(action="ignore"), _drafted(dataset_id, folder) as draft:
        with _hdf5_in_memory() as content:
            dataset = minari.create_dataset_from_buffers(
                dataset_id,
                buffers,
                env=task.env if _spec_is_storable(task.env) else None,
                observation_space=space,
                action_space=task.env.action_space,
                algorithm_name=algorithm,
                **({"jpeg_encoding": False} if spec.form == "image" or spec.images else {}),
            )
        (file,) = draft.glob("data/*.hdf5")
        with file.open("wb") as opened:
            opened.write(content.getbuffer())
            opened.flush()
            os.fsync(opened.fileno())
        facts = {"dataset_size": dataset.storage.get_size()} | ({"period": period} if period else {})
        dataset.storage.update_metadata(facts)
    return folder


@contextlib.contextmanager
def _drafted(dataset_id: str, folder: Path) -> Iterator[Path]:
    """Points Minari at a hidden folder, and moves the dataset from there to its place if the block succeeds."""
    minari = import_minari()
    with storage.writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as root:
            with replaced(os, "environ", os.environ | {"MINARI_DATASETS_PATH": root}):
                yield Path(root, dataset_id)
            if namespace := minari.dataset.minari_dataset.parse_dataset_id(dataset_id)[0]:
                with contextlib.suppress(ValueError):  # it exists
                    minari.namespace.create_namespace(namespace)
            require_new(dataset_id)  # another recording may have taken the id meanwhile
            Path(root, dataset_id).rename(folder)


@contextlib.contextmanager
def _hdf5_in_memory() -> Iterator[io.BytesIO]:
    """HDF5 crashes the process when a write fails, as on a full disk, so it is kept off the disk."""
    import h5py

    content = io.BytesIO()
    open_content = functools.partial(h5py.File, content)
    with replaced(h5py, "File", lambda _, *mode, **options: open_content(*mode, **options)):
        yield content


def _stacked(space: gym.Space, observations: list[Any]) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _stacked(part, [one[key] for one in observations]) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_stacked(part, [one[i] for one in observations]) for i, part in enumerate(space))
    if isinstance(space, gym.spaces.Text):
        return observations
    return np.stack([plain_array(one, space.dtype) for one in observations])


def _stacked_infos(infos: list[dict[str, Any]]) -> dict[str, Any]:
    """The numeric entries that every step has. Minari expects a first row for the reset, which gets zeros."""
    stacked: dict[str, Any] = {}
    for key in infos[0]:
        values = [info.get(key) for info in infos]
        if all(isinstance(value, dict) for value in values):
            stacked[key] = _stacked_infos(values)  # type: ignore[arg-type]
        elif all(isinstance(value, int | float | np.generic | np.ndarray) for value in values):
            arrays = [np.asarray(value) for value in values]
            if all(array.shape == arrays[0].shape and array.dtype.kind in "biuf" for array in arrays):
                stacked[key] = np.stack([np.zeros_like(arrays[0]), *arrays])
    return stacked


def _spec_is_storable(env: Any) -> bool:
    try:
        return bool(env.spec.to_json())
    except (AttributeError, TypeError, ValueError):  # no spec, or one that holds a class
        return False
