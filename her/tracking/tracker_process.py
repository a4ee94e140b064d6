"""Makes a tracker's calls. They come as lines of JSON on standard input, and failures go to standard output."""

import contextlib
import json
import os
import queue
import re
import signal
import sys
import threading
import time
import urllib.parse
from pathlib import Path
from typing import Any

from her.formats import storage

Values = dict[str, float]

_ORPHAN_SECONDS = 5.0  # for the calls that are left when the run has been killed
_SQLITE = "sqlite:///"


class Service:
    """A resume repeats the steps since its checkpoint, and those that the service holds are not sent again."""

    last_step: float = -1

    def start(self, folder: str, settings: dict[str, Any], earlier_rows: list[Values]) -> None:
        raise NotImplementedError

    def send(self, values: Values) -> None:
        raise NotImplementedError

    def log(self, values: Values) -> None:
        if values["steps"] > self.last_step:
            self.send(values)
            self.last_step = values["steps"]


class Wandb(Service):
    def start(self, folder: str, settings: dict[str, Any], earlier_rows: list[Values]) -> None:
        import wandb

        self._wandb = wandb
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "her"),
            id=_recalled(folder, "wandb-id"),
            resume="allow",
            name=_title(folder, settings),
            dir=os.environ.get("WANDB_DIR", folder),
            settings=wandb.Settings(console="off"),
        )
        _remember(folder, "wandb-id", self._run.id)
        self._run.config.update(settings, allow_val_change=True)
        self._run.define_metric("*", step_metric="steps")
        if self._run.resumed:  # never offline, where what was logged is not known
            self.last_step = self._run.summary.get("steps", -1)
            for values in earlier_rows:
                self.log(values)

    def send(self, values: Values) -> None:
        self._run.log(values)

    def add_policy(self, file: str) -> None:
        self._run.log_artifact(file, name=f"policy-{self._run.id}", type="model")

    def add_video(self, file: str) -> None:
        self._run.log({"video": self._wandb.Video(file, format="mp4")})

    def close(self, finished: bool) -> None:
        self._run.finish(exit_code=int(not finished))


class Mlflow(Service):
    def start(self, folder: str, settings: dict[str, Any], earlier_rows: list[Values]) -> None:
        # With MLflow's own retries, one failed call would delay the later ones by minutes.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
        import mlflow

        self._mlflow = mlflow
        uri = self._store(folder)
        if uri.startswith(_SQLITE):
            self._create_database(_local_path(uri))
        self._client = client = mlflow.MlflowClient(uri)
        self._id = _recalled(folder, "mlflow-id") or self._create_run(_title(folder, settings))
        client.update_run(self._id, status="RUNNING")
        _remember(folder, "mlflow-id", self._id)
        _remember(folder, "mlflow-store", uri if _is_local(uri) else "")  # a server's address may hold a password
        logged = client.get_run(self._id).data
        # Parameters cannot change, though a resume may change some settings.
        new = [mlflow.entities.Param(name, str(value)) for name, value in settings.items() if name not in logged.params]
        client.log_batch(self._id, params=new)
        self.last_step = logged.metrics.get("steps", -1)
        for values in earlier_rows:  # a kill may have lost the last ones
            self.log(values)

    def send(self, values: Values) -> None:
        now = int(time.time() * 1000)
        metrics = [
            self._mlflow.entities.Metric(re.sub(r"[^\w\-. /]", "_", name), value, now, int(values["steps"]))
            for name, value in values.items()
        ]
        self._client.log_batch(self._id, metrics=metrics)

    def add_policy(self, file: str) -> None:
        self._client.log_artifact(self._id, file)

    add_video = add_policy

    def close(self, finished: bool) -> None:
        self._client.set_terminated(self._id, "FINISHED" if finished else "KILLED")

    def _store(self, folder: str) -> str:
        """The default store, and any relative one, lie in the working directory, which a resume may have left."""
        named = os.environ.get("MLFLOW_TRACKING_URI")
        if named and not (_is_local(named) and not _local_path(named).is_absolute()):
            return named
        earlier = _recalled(folder, "mlflow-store")
        if earlier and _is_local(earlier) and _local_path(earlier).exists():
            return earlier
        uri = named or self._mlflow.get_tracking_uri()
        path = _local_path(uri).absolute()
        return _sqlite_uri(path) if uri.startswith(_SQLITE) else path.as_uri()

    def _create_database(self, file: Path) -> None:
        """MLflow builds one in many steps, which a parallel run or a kill would leave half done."""
        import filelock

        if file.exists():
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(file.with_name(f".{file.name}.lock")):
            if not file.exists():
                with storage.drafted(file) as draft:
                    draft.unlink(missing_ok=True)
                    self._mlflow.MlflowClient(_sqlite_uri(draft)).search_experiments()

    def _create_run(self, title: str) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "her")
        if not self._client.get_experiment_by_name(name):
            try:
                self._client.create_experiment(name)
            except self._mlflow.MlflowException:
                if not self._client.get_experiment_by_name(name):  # if it exists, a parallel run made it
                    raise
        experiment = self._client.get_experiment_by_name(name)
        assert experiment
        return self._client.create_run(experiment.experiment_id, run_name=title).info.run_id


def _is_local(uri: str) -> bool:
    return uri.startswith((_SQLITE, "file:")) or not (":" in uri or uri.startswith("databricks"))


def _local_path(uri: str) -> Path:
    path = uri.removeprefix(_SQLITE) if uri.startswith(_SQLITE) else uri
    return Path(urllib.parse.unquote(urllib.parse.urlsplit(path).path))


def _sqlite_uri(file: Path) -> str:
    """SQLAlchemy 2.0 does not undo escapes, so only what would be misread gets one."""
    return _SQLITE + re.sub("[%?#]", lambda mark: urllib.parse.quote(mark[0]), str(file))


def _title(folder: str, settings: dict[str, Any]) -> str:
    return settings["label"] or Path(folder).resolve().name


def _recalled(folder: str, name: str) -> str | None:
    file = Path(folder, f".{name}")
    return file.read_text() if file.exists() else None


def _remember(folder: str, name: str, text: str) -> None:
    storage.write_atomically(Path(folder, f".{name}"), text.encode())


def _read_calls(calls: queue.SimpleQueue[list[Any]]) -> None:
    """The input ends only if the run has been killed, and this process must not outlive it for long."""
    # Not sys.stdin, whose lock this thread would still hold at exit.
    with contextlib.suppress(ValueError), os.fdopen(os.dup(0)) as lines:
        for line in lines:
            calls.put(json.loads(line))
    calls.put(["close", False])
    time.sleep(_ORPHAN_SECONDS)
    os._exit(1)


def main(name: str) -> None:
    # A scheduler signals every process of a job, and the run's last rows are still to come.
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    failures = os.dup(1)
    os.dup2(2, 1)  # for what the libraries print
    calls: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
    threading.Thread(target=_read_calls, args=[calls], daemon=True).start()
    service = {"wandb": Wandb, "mlflow": Mlflow}[name]()
    method = None
    while method != "close":
        method, *arguments = calls.get()
        try:
            getattr(service, method)(*arguments)
        except Exception as error:
            os.write(failures, f"{error!r}\n".encode())
            if method == "start":
                return


if __name__ == "__main__":
    main(sys.argv[1])
