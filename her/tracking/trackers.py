"""Logs a run to Weights & Biases or MLflow. A tracker's failure never ends a run, and its silence never holds one up.

The library runs in a process of its own, since a call that waits for a server cannot be interrupted otherwise.
"""

import contextlib
import importlib.util
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from her.engine.signals import StopSignals, kill_with_children
from her.errors import InputError
from her.policies.policy import FILE_NAME as POLICY_FILE
from her.tracking.metrics import Row
from her.tracking.metrics_reader import read_metrics

_VIDEO = "last.mp4"
_VIDEO_SECONDS = 300.0
_CLOSING_SECONDS = 60.0
_STOPPING_SECONDS = 10.0  # the tracker gets this long to finish after a stop signal


def require_installed(name: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise InputError(f"--track {name} needs that package: run `pip install '.[{name}]'` in the checkout.")


class Tracker:
    """Lives on rank 0. The tracker's id for the run is kept in the run's folder, so a resume continues it."""

    def __init__(self, name: str, folder: Path, settings: dict[str, Any], note: Callable[[str], None]) -> None:
        self._name = name
        self._folder = folder.absolute()
        self._note = note
        self._warned = False
        self._calls: queue.SimpleQueue[list[Any] | None] = queue.SimpleQueue()
        self._process = _python("her.tracking.tracker_process", name, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._send, self._hear_failures)]
        for thread in self._threads:
            thread.start()
        earlier: list[Row] = []
        with contextlib.suppress(InputError):  # a new run has none
            earlier = read_metrics(folder)
        self._calls.put(["start", str(self._folder), settings, list(map(_measured, earlier))])

    def log(self, row: Row) -> None:
        self._calls.put(["log", _measured(row)])

    def close(self, finished: bool) -> None:
        try:
            if finished:
                self._upload()
            self._calls.put(["close", finished])
            if not _ends_within(self._process, _CLOSING_SECONDS):
                self._fail("it does not answer, so its copy of the run may be incomplete")
            elif self._process.returncode:
                self._fail(f"its process ended with status {self._process.returncode}")
        finally:
            kill_with_children(self._process)  # such as W&B's service
            self._calls.put(None)
            for thread in self._threads:
                thread.join()

    def _upload(self) -> None:
        self._calls.put(["add_policy", str(self._folder / POLICY_FILE)])
        if StopSignals.wanted or self._process.poll() is not None:
            return
        # In a process of its own: MuJoCo fixes its way of drawing when it is imported.
        last, video = (str(self._folder / name) for name in ("checkpoint", _VIDEO))
        with tempfile.TemporaryFile("w+") as said:
            arguments = ["render", last, "--episodes", "1", "--out", video]
            drawing = _python("her", *arguments, stdin=subprocess.DEVNULL, stdout=said, stderr=said)
            if _ends_within(drawing, _VIDEO_SECONDS) and not drawing.returncode:
                self._calls.put(["add_video", video])
            else:
                said.seek(0)
                cause = said.read().strip().rpartition("\n")[2] or "Drawing it was stopped."
                self._note(f"note: {self._name} gets no video. {cause}")

    def _send(self) -> None:
        """On a thread, so that a full pipe does not block the run."""
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:
            for call in iter(self._calls.get, None):
                print(json.dumps(call, default=_plain), file=pipe, flush=True)

    def _hear_failures(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            for line in pipe:
                self._fail(line.strip())

    def _fail(self, cause: str) -> None:
        if not self._warned:
            self._warned = True
            self._note(f"warning: {self._name} failed, and the run goes on: {cause}. metrics.csv has every row.")


def _measured(row: Row) -> dict[str, float]:
    return {name: value for name, value in row.items() if value is not None}


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _python(module: str, *arguments: str, **pipes: Any) -> subprocess.Popen[str]:
    """In a session of its own, so that Ctrl-C reaches the run alone."""
    environ = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(command, env=environ, text=True, start_new_session=True, **pipes)


def _ends_within(process: subprocess.Popen[str], seconds: float) -> bool:
    """Whether the process ends in time. If not it is killed, and a stop signal shortens the wait."""
    deadline = time.monotonic() + seconds
    try:
        while process.poll() is None and time.monotonic() < deadline:
            if StopSignals.wanted:
                deadline = min(deadline, time.monotonic() + _STOPPING_SECONDS)
            time.sleep(0.05)
        return process.poll() is not None
    finally:
        kill_with_children(process)
