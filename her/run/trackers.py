"""Logs a run to Weights & Biases or MLflow. A tracker's failure never ends a run."""

import importlib.util
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from her import storage
from her.errors import InputError
from her.policies.policy import FILE_NAME as POLICY_FILE
from her.run.metrics import Row

_VIDEO = "last.mp4"
_VIDEO_SECONDS = 300


def require_installed(name: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise InputError(f"--track {name} needs that package: run `pip install '.[{name}]'` in the checkout.")


class Tracker:
    """Lives on rank 0. The tracker's id for the run is kept in the run's folder, so a resume continues it."""

    def __init__(self, name: str, folder: Path, settings: dict[str, Any], note: Callable[[str], None]) -> None:
        self._name = name
        self._folder = folder
        self._note = note
        self._warned = False
        self._service: Any = None
        self._guarded(self._start, settings)

    def log(self, row: Row) -> None:
        if self._service:
            values = {name: value for name, value in row.items() if value is not None}
            self._guarded(self._service.log, values, int(values["steps"]))

    def close(self, finished: bool) -> None:
        if self._service:
            if finished:
                self._guarded(self._upload)
            self._guarded(self._service.close, finished)

    def _start(self, settings: dict[str, Any]) -> None:
        file = self._folder / f".{self._name}-id"
        earlier = file.read_text() if file.exists() else None
        title = settings["label"] or self._folder.resolve().name
        self._service = {"wandb": _Wandb, "mlflow": _Mlflow}[self._name](earlier, title, settings, self._folder)
        storage.write_atomically(file, self._service.id.encode())

    def _upload(self) -> None:
        self._service.add_policy(self._folder / POLICY_FILE)
        # In a process of its own: MuJoCo fixes its way of drawing when it is imported.
        last, video = (str(self._folder.absolute() / name) for name in ("checkpoint", _VIDEO))
        command = [sys.executable, "-m", "her", "render", last, "--episodes", "1", "--out", video]
        environ = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        drawn = subprocess.run(command, capture_output=True, text=True, timeout=_VIDEO_SECONDS, env=environ)
        if drawn.returncode:
            self._note(f"note: {self._name} gets no video. {drawn.stderr.strip().splitlines()[-1]}")
        else:
            self._service.add_video(self._folder / _VIDEO)

    def _guarded(self, call: Callable[..., None], *arguments: Any) -> None:
        try:
            call(*arguments)
        except Exception as error:
            if not self._warned:
                self._note(f"warning: {self._name} failed, and the run goes on: {error!r}. metrics.csv has every row.")
            self._warned = True


class _Wandb:
    def __init__(self, earlier: str | None, title: str, settings: dict[str, Any], folder: Path) -> None:
        import wandb

        self._wandb = wandb
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "her"),
            id=earlier,
            resume="allow",
            name=title,
            dir=os.environ.get("WANDB_DIR", str(folder)),
            settings=wandb.Settings(console="off", login_timeout=10),
        )
        self._run.config.update(settings, allow_val_change=True)
        self._run.define_metric("*", step_metric="steps")
        self.id = self._run.id

    def log(self, values: dict[str, float], steps: int) -> None:
        self._run.log(values)

    def add_policy(self, file: Path) -> None:
        self._run.log_artifact(file, name=f"policy-{self.id}", type="model")

    def add_video(self, file: Path) -> None:
        self._run.log({"video": self._wandb.Video(str(file), format="mp4")})

    def close(self, finished: bool) -> None:
        self._run.finish(exit_code=int(not finished))


class _Mlflow:
    def __init__(self, earlier: str | None, title: str, settings: dict[str, Any], folder: Path) -> None:
        # MLflow's own retries would hold the run up for minutes at each evaluation.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
        import mlflow

        self._client = client = mlflow.MlflowClient()
        if earlier is None:
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "her")
            known = client.get_experiment_by_name(name)
            experiment = known.experiment_id if known else client.create_experiment(name)
            earlier = client.create_run(experiment, run_name=title).info.run_id
        self.id = earlier
        client.update_run(self.id, status="RUNNING")
        logged = client.get_run(self.id).data.params  # these cannot change, though a resume may change some settings
        params = [mlflow.entities.Param(name, str(value)) for name, value in settings.items() if name not in logged]
        client.log_batch(self.id, params=params)

    def log(self, values: dict[str, float], steps: int) -> None:
        for name, value in values.items():
            self._client.log_metric(self.id, re.sub(r"[^\w\-. /]", "_", name), value, step=steps)

    def add_policy(self, file: Path) -> None:
        self._client.log_artifact(self.id, str(file))

    add_video = add_policy

    def close(self, finished: bool) -> None:
        self._client.set_terminated(self.id, "FINISHED" if finished else "KILLED")
