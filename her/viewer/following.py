"""Follows what a run saves. It only reads, and takes no lock, so the run cannot tell that it is watched."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

from her.envs import fit
from her.envs.task import Task
from her.errors import HerError
from her.formats import config_file
from her.policies.loading import load_policy, role_of
from her.policies.policy import Policy
from her.tracking import metrics
from her.tracking.metrics_reader import read_metrics

_Value = TypeVar("_Value")


class Followed(Generic[_Value]):
    """What a file holds. It is read again when it has changed, and the last value stands while it cannot be."""

    def __init__(self, file: Path, read: Callable[[], _Value], value: _Value) -> None:
        self.problem = ""  # why the latest file could not be read
        self._file = file
        self._read = read
        self._value = value
        self._stamp: Any = None

    def latest(self) -> _Value:
        with contextlib.suppress(OSError):  # a checkpoint is missing for a moment, while a new one is swapped in
            status = self._file.stat()
            if self._stamp != (stamp := (status.st_ino, status.st_mtime_ns, status.st_size)):
                self._stamp, self.problem = stamp, ""
                try:
                    self._value = self._read()
                except HerError as error:
                    self.problem = str(error)
        return self._value


class FollowedRun:
    """A policy's file and, if that lies in a run, the run's success rates and its critic."""

    def __init__(self, policy: Policy, task: Task, actor: Any = None) -> None:
        assert policy.file
        file, role = policy.file, role_of(policy)

        def read_policy() -> Policy:
            new = load_policy(file, actor=actor)
            fit.require_fit(task, new)
            return new

        self.policy = Followed(file, read_policy, policy)
        self.rows: Followed[list[metrics.Row]] | None = None
        self.critic: Followed[Any] | None = None
        folder = file.parent.parent if role == "last" else file.parent
        self.name = folder.name if role in ("best", "last") else file.name
        if role in ("best", "last") and (folder / config_file.FILE_NAME).is_file():
            from her.viewer.critic import Critic, critic_file  # this imports torch

            self.rows = Followed(folder / metrics.FILE_NAME, functools.partial(read_metrics, folder), [])
            self.critic = Followed(critic_file(folder), functools.partial(Critic, folder, task), None)
