"""Writes filmed episodes as a LeRobot dataset, which appears whole or not at all."""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from her.errors import InputError
from her.formats import storage

_IMAGE = "observation.images.webcam"
# LeRobot's policies take the last one as a further input, and without the goal they could not do the task.
_VECTORS = {"state": "observation.state", "action": "action", "goal": "observation.environment_state"}


def require_new(dataset_id: str) -> Path:
    """The folder that this dataset will take."""
    try:
        import lerobot.datasets  # noqa: F401
        from huggingface_hub.utils import validate_repo_id
        from lerobot.utils.constants import HF_LEROBOT_HOME
    except ImportError as error:
        raise InputError("This format needs LeRobot, on Python 3.12 or later: pip install 'her[lerobot]'.") from error
    try:
        validate_repo_id(dataset_id)
    except ValueError as error:
        raise InputError(f"{dataset_id} is not a LeRobot id. Write user/name.") from error
    folder = HF_LEROBOT_HOME / dataset_id
    if folder.exists():
        raise InputError(f"The dataset {dataset_id} exists already, in {folder}. Choose another id, or delete it.")
    return folder


def frame_rate(period: float) -> int:
    if abs(round(1 / period) * period - 1) > 1e-3:
        raise InputError(
            f"LeRobot needs a whole number of frames a second, and a period of {period:g} s gives {1 / period:.3g}. "
            "Train with another period, such as 0.05."
        )
    return round(1 / period)


def write_dataset(dataset_id: str, episodes: Iterator[Sequence[Any]], rate: int, task: str, robot: str) -> Path:
    """An episode is a list of `her.arms.rig.recording.Frame`."""
    folder = require_new(dataset_id)
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    first = next(episodes)
    names = {field: list(own) for field in _VECTORS if (own := getattr(first[0], field))}
    features = {_VECTORS[key]: {"dtype": "float32", "shape": (len(own),), "names": own} for key, own in names.items()}
    features[_IMAGE] = {"dtype": "video", "shape": first[0].image.shape, "names": ["height", "width", "channels"]}
    with storage.writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as hidden:
            draft = Path(hidden, folder.name)
            options = {"streaming_encoding": True, "encoder_drop_on_full": False}
            dataset = LeRobotDataset.create(dataset_id, rate, features, draft, robot, **options)
            try:
                for frames in itertools.chain([first], episodes):
                    for frame in frames:
                        vectors = {_VECTORS[key]: np.array([*getattr(frame, key).values()], "f4") for key in names}
                        dataset.add_frame(vectors | {_IMAGE: frame.image, "task": task})
                    dataset.save_episode()
            finally:
                dataset.finalize()
            draft.rename(require_new(dataset_id))  # another recording may have taken the id meanwhile
    return folder
