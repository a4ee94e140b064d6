"""Reads and writes Minari datasets of episodes."""

import contextlib
import copy
import json
import math
import shutil
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from her import limits, storage
from her.engine.device import memory_bytes
from her.envs import fit
from her.envs.batch import success_flag
from her.envs.rollout import Episode
from her.envs.spaces import action_spec_for, observation_spec_for
from her.envs.task import Task
from her.errors import InputError, suggestion
from her.policies.entries import plain_array

_STEP_OVERHEAD = 400  # bytes, for the action, the info and the rest


class Recording(gym.Wrapper):
    """Keeps each episode's observations as the task gave them."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.seen: list[list[Any]] = []

    def reset(self, **options: Any) -> Any:
        result = self.env.reset(**options)
        self.seen.append([copy.deepcopy(result[0])])
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.seen[-1].append(copy.deepcopy(result[0]))
        return result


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


def write_dataset(
    dataset_id: str,
    task: Task,
    episodes: Sequence[Episode],
    seen: list[list[Any]],
    algorithm: str,
    period: float | None,
) -> Path:
    minari = _minari()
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
    try:
        with storage.writing(folder), warnings.catch_warnings(action="ignore"):  # Minari asks for an author
            dataset = minari.create_dataset_from_buffers(
                dataset_id,
                buffers,
                env=task.env if _spec_is_storable(task.env) else None,
                observation_space=space,
                action_space=task.actions,
                algorithm_name=algorithm,
                **({"jpeg_encoding": False} if spec.form == "image" or spec.images else {}),
            )
            if period:
                dataset.storage.update_metadata({"period": period})
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


def open_dataset(name: str) -> Any:
    """A local Minari dataset, named by its id or its folder. Its episodes are not read yet."""
    minari = _minari()
    places = [Path(minari.storage.get_dataset_path(name)), Path(name).expanduser()]
    data = next((place / "data" for place in places if (place / "data").is_dir()), None)
    if data is None:
        with warnings.catch_warnings(action="ignore"):
            hint = suggestion(name, minari.list_local_datasets())
        raise InputError(f"There is no local Minari dataset {name}.{hint} Make one with `her record`, or download it.")
    with _reading(name):
        _require_plain_data(name, data, minari)
        return minari.MinariDataset(data)


def read_dataset(name: str, task: Task, holders: int = 1) -> list[Episode]:
    """Its episodes, with actions in [-1, 1] or as indices. `holders` is how many ranks on this host will keep them."""
    dataset = open_dataset(name)
    with _reading(name):
        _require_same_spaces(name, dataset, task)
        _require_memory(name, dataset, task, holders)
    episodes = []
    recordings = dataset.iterate_episodes()
    for number in dataset.episode_indices:
        with _reading(name, f"in episode {number}: "):
            if len(recorded := next(recordings)):
                episodes.append(_episode(recorded, task))
    if not episodes:
        raise InputError(f"The dataset {name} is empty. Record some episodes first.")
    return episodes


@contextlib.contextmanager
def _reading(name: str, place: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Minari and h5py raise many kinds
        if isinstance(error, InputError) and not place:
            raise
        cause = str(error) if isinstance(error, ValueError) else repr(error)
        raise InputError(f"The dataset {name} is damaged ({place}{cause}). Record or download it again.") from error


def _require_memory(name: str, dataset: Any, task: Task, holders: int) -> None:
    spec = task.observation_spec
    # A step is held as it was read, and again in replay.
    step = sum(math.prod(shape) * (2 if spec.dtype(key) is np.uint8 else 12) for key, shape in spec.shapes.items())
    needed = holders * (dataset.total_steps + dataset.total_episodes) * (step + _STEP_OVERHEAD)
    available = memory_bytes(torch.device("cpu"))
    if needed > available:
        raise InputError(
            f"The dataset {name} has {dataset.total_steps:,} steps, which need {needed / 1e9:,.1f} GB of memory for "
            f"{holders} rank(s), and there is {available / 1e9:,.1f} GB. Use fewer episodes, or fewer ranks."
        )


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


def _stacked(space: gym.Space, observations: list[Any]) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _stacked(part, [one[key] for one in observations]) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_stacked(part, [one[i] for one in observations]) for i, part in enumerate(space))
    if isinstance(space, gym.spaces.Text):
        return observations
    return np.stack([plain_array(one, space.dtype) for one in observations])


def _require_same_spaces(name: str, dataset: Any, task: Task) -> None:
    if dataset.observation_space == task.env.observation_space:
        observation_spec = task.observation_spec
    else:
        own = task.observation_spec
        observation_spec = observation_spec_for(dataset.observation_space, name, bool(own.sources), 0, bool(own.images))
    if differences := fit.misfits(task, observation_spec, {"action": action_spec_for(dataset.action_space, name)}):
        raise InputError(
            f"The dataset {name} is for other spaces than {task.name}'s: {', '.join(differences)}. "
            "Record one on this task."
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
