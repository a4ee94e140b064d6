"""Reads and writes Minari datasets of goal-task episodes."""

import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from her import storage
from her.envs import fit
from her.envs.batch import success_flag
from her.envs.rollout import Episode
from her.envs.spaces import action_spec_for, observation_spec_for
from her.envs.task import Task
from her.errors import InputError, suggestion
from her.policies.observations import GOAL_KEYS


def _minari() -> Any:
    try:
        import h5py  # noqa: F401
        import minari
    except ImportError as error:
        raise InputError("Datasets need Minari: run `pip install '.[minari]'` in the checkout.") from error
    return minari


def require_new(dataset_id: str) -> Path:
    """The folder that this dataset will take."""
    minari = _minari()
    try:
        minari.dataset.minari_dataset.parse_dataset_id(dataset_id)
    except (ValueError, TypeError) as error:
        raise InputError(f"{dataset_id} is not a Minari id. Write name-v0, or namespace/name-v0.") from error
    folder = Path(minari.storage.get_dataset_path(dataset_id))
    if folder.exists():
        raise InputError(f"The dataset {dataset_id} exists already, in {folder}. Raise its version, or delete it.")
    return folder


def write_dataset(dataset_id: str, task: Task, episodes: Sequence[Episode], algorithm: str) -> Path:
    minari, folder, spaces = _minari(), require_new(dataset_id), task.env.observation_space
    buffers = []
    for number, episode in enumerate(episodes):
        last = np.arange(len(episode)) == len(episode) - 1
        buffers.append(
            minari.data_collector.EpisodeBuffer(
                id=number,
                seed=episode.seed,
                observations={key: episode.observations[key].astype(spaces[key].dtype) for key in GOAL_KEYS},
                actions=episode.actions,
                rewards=episode.rewards.tolist(),
                terminations=(last & episode.terminated).tolist(),
                truncations=(last & (not episode.terminated)).tolist(),
                infos=_stacked_infos(episode.infos),
            )
        )
    try:
        with storage.writing(folder), warnings.catch_warnings(action="ignore"):  # Minari asks for an author
            minari.create_dataset_from_buffers(
                dataset_id,
                buffers,
                env=task.env if _spec_is_storable(task.env) else None,
                observation_space=type(spaces)({key: spaces[key] for key in GOAL_KEYS}),
                action_space=task.actions,
                algorithm_name=algorithm,
            )
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


def read_dataset(name: str, task: Task) -> list[Episode]:
    """The episodes of a local dataset, named by its id or its folder, with actions scaled to [-1, 1]."""
    minari = _minari()
    places = [Path(minari.storage.get_dataset_path(name)), Path(name).expanduser()]
    data = next((place / "data" for place in places if (place / "data").is_dir()), None)
    if data is None:
        with warnings.catch_warnings(action="ignore"):
            hint = suggestion(name, minari.list_local_datasets())
        raise InputError(f"There is no local Minari dataset {name}.{hint} Make one with `her record`, or download it.")
    try:
        dataset = minari.MinariDataset(data)
        _require_same_spaces(name, dataset, task)
        episodes = [_episode(recorded, task) for recorded in dataset.iterate_episodes() if len(recorded)]
    except InputError:
        raise
    except Exception as error:  # Minari and h5py raise many kinds
        raise InputError(f"The dataset {name} is damaged ({error!r}). Record or download it again.") from error
    if not episodes:
        raise InputError(f"The dataset {name} is empty. Record some episodes, or leave out --demos.")
    return episodes


def _require_same_spaces(name: str, dataset: Any, task: Task) -> None:
    observation_spec, action_spec = (
        observation_spec_for(dataset.observation_space, name),
        action_spec_for(dataset.action_space, name),
    )
    if differences := fit.misfits(task, observation_spec, {"action": action_spec}):
        raise InputError(
            f"The dataset {name} is for other spaces than {task.name}'s: {', '.join(differences)}. "
            "Record one on this task."
        )


def _episode(recorded: Any, task: Task) -> Episode:
    length, low, high = len(recorded), task.actions.low, task.actions.high
    observations = {
        key: np.asarray(recorded.observations[key], float).reshape(length + 1, *shape)
        for key, shape in task.shapes.items()
    }
    actions = (2 * np.asarray(recorded.actions, float) - (high + low)) / np.where(high > low, high - low, 1)
    rewards = np.asarray(recorded.rewards, float).reshape(length)
    if not all(np.isfinite(values).all() for values in (*observations.values(), actions, rewards)):
        raise ValueError(f"episode {recorded.id} holds NaN or infinity")
    # Counted from the end, since the first info may be the reset's.
    infos = [_row(recorded.infos or {}, t - length) for t in range(length)]
    success, ended = np.array([success_flag(info) for info in infos]), bool(recorded.terminations[-1])
    return Episode(
        int(recorded.id), observations, actions.clip(-1, 1).reshape(length, -1), rewards, success, ended, infos
    )


def _row(infos: dict[str, Any], index: int) -> dict[str, Any]:
    return {key: _row(value, index) if isinstance(value, dict) else value[index] for key, value in infos.items()}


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
