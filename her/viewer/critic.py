"""The critic in a run's checkpoint."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from her import algos
from her.engine.comm import Communicator
from her.engine.context import Context
from her.envs.task import Task
from her.errors import InputError
from her.formats import storage
from her.policies.observations import Observations
from her.run import checkpoint
from her.run.config import algorithm_settings_in
from her.run.resuming import stored_settings


class _Quiet(Communicator):
    def note(self, message: str) -> None:
        """The run gave its notes when it started."""


def critic_file(folder: Path) -> Path:
    return folder / checkpoint.FOLDER / "algorithm.safetensors"


class Critic:
    def __init__(self, folder: Path, task: Task) -> None:
        """It may play episodes on `task`, to check the reward."""
        stored = stored_settings(folder, {}, "her train --resume")
        if not algos.is_hindsight(stored["algo"]) or task.observation_spec.images:
            raise InputError("The value is shown for ddpg-her, td3, sac and tqc, where they learn without images.")
        # Not `checkpoint.load`, which would clear away a checkpoint that the run is just writing.
        saved = storage.read_state(critic_file(folder), "checkpoint", checkpoint.FORMAT_VERSION)
        settings = algorithm_settings_in(stored | {"replay_size": 4 * task.horizon}).for_task(task)
        context = Context(_Quiet(), 1, torch.device("cpu"), stored["seed"])
        self._agent: Any = algos.build(stored["algo"], settings, task, context, saved | {"replay_size": 0})
        self.steps: int = self._agent.steps

    def values(self, seen: Observations, actions: np.ndarray) -> np.ndarray:
        """Q for an episode's T + 1 observations, in the task's units. After its T actions comes the run's own."""
        agent = self._agent
        low, high = (bound.ravel() for bound in agent.task.action_spec)
        features = agent.task.observation_spec.features(seen)
        scaled = np.zeros((len(features), len(low)), np.float32)
        scaled[:-1] = (2 * actions.reshape(-1, len(low)) - high - low) / np.where(high > low, high - low, 1)
        scaled[-1] = agent.actions_and_values(features, scaled)[0][-1]
        return agent.actions_and_values(features, scaled)[1]
