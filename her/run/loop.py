"""The loop over cycles: it evaluates, records, checkpoints and stops."""

import contextlib
import dataclasses
import shlex
import signal
import time
from pathlib import Path

from her import storage
from her.algos import Algorithm
from her.engine.comm import Communicator
from her.envs.task import Task
from her.errors import InputError, Interrupted
from her.policies.loading import load_policy
from her.policies.policy import FILE_NAME as POLICY_FILE
from her.policies.policy import Policy
from her.run import checkpoint
from her.run.config import FACTORY, RunSettings
from her.run.diagnostics import Warnings, missing_flag_warning
from her.run.evaluation import NO_FLAG, measure
from her.run.metrics import MetricsLog, Row
from her.run.progress import Progress
from her.run.signals import StopSignals
from her.seeding import Purpose, episode_seeds
from her.storage import State

_CHECKPOINT_SECONDS = 180.0
_CHECKPOINT_SHARE = 0.02  # of the run's time: on a slow disk they come less often


class Loop:
    def __init__(
        self,
        settings: RunSettings,
        task: Task,
        algorithm: Algorithm,
        world: Communicator,
        folder: Path,
        saved: State,
        launched: float,
    ) -> None:
        """`saved` is a checkpoint's record of the run, or that of a run about to start."""
        self.rows: list[Row] = list(saved["rows"])
        self._settings, self._task, self._algorithm, self._world = settings, task, algorithm, world
        self._folder, self._saved = folder, saved
        self._zero_time = launched - saved["seconds"]
        self._checkpoint_due = time.monotonic() + _CHECKPOINT_SECONDS
        self._best = self._stored_best()
        self._warnings = Warnings(world)
        self._log: MetricsLog | None = None
        self._progress: Progress | None = None

    def run(self, signals: StopSignals, extended: bool) -> None:
        """`extended` says that the total was changed, which goes on past an earlier stop at success."""
        settings, algorithm, world = self._settings, self._algorithm, self._world
        with contextlib.ExitStack() as stack:
            with world.together():
                if world.rank == 0:
                    self._log = MetricsLog(self._folder, self.rows)
            if algorithm.steps >= settings.steps or (self._succeeded() and not extended):
                world.note("This run has finished. To extend it, give a new total with --steps.")
                return
            if world.rank == 0:
                self._progress = Progress(settings.progress, algorithm.steps, settings.steps)
                stack.callback(self._progress.close)
            finished = False
            while not finished:
                before = algorithm.steps
                algorithm.cycle()
                if self._progress:
                    self._progress.advance(algorithm.steps)
                finished, first_evaluation = algorithm.steps >= settings.steps, False
                if finished or _crossed(before, algorithm.steps, settings.eval_every):
                    seeds = episode_seeds(
                        settings.eval_episodes, settings.seed, Purpose.IN_RUN_EVALUATION, algorithm.steps
                    )
                    self._record(measure(algorithm.policy, self._task.envs, self._task.horizon, seeds, world))
                    finished, first_evaluation = finished or self._succeeded(), len(self.rows) == 1
                # Clocks and signals differ between ranks, so they decide together.
                votes = world.allgather((signals.received, self._checkpoint_is_due(before)))
                stop = max(received for received, _ in votes)
                if finished or stop or first_evaluation or votes[0][1]:
                    self._checkpoint()
                if stop and not finished:
                    raise self._interruption(stop)

    def _record(self, result: State) -> None:
        algorithm = self._algorithm
        row: Row = {
            "steps": algorithm.steps,
            "updates": algorithm.updates,
            "seconds": round(self._seconds(), 2),
        }
        row |= {name: result[name] for name in ("success_rate", "mean_return", "episodes")}
        self.rows.append(row | algorithm.losses | result["diagnostics"] | {"ranks": self._world.size})
        self._warnings.check(self.rows[-1], getattr(algorithm, "q_range", None))
        if result["success_rate"] is None and len(self.rows) == len(self._saved["rows"]) + 1:
            self._world.note(NO_FLAG)
            with self._world.together():
                if warning := missing_flag_warning(self._task):
                    self._world.note(warning)
        spread = result["std_return"] if self._settings.best_by == "mean-minus-std" else 0.0
        score = [result["success_rate"] or 0.0, result["mean_return"] - spread]
        with self._world.together():
            if self._log and self._progress:
                if self._best is None or score >= self._best:
                    self._labelled_policy(score=score).save(self._folder / POLICY_FILE)
                    self._best = score
                self._log.record(self.rows)
                self._progress.evaluated(row)

    def _stored_best(self) -> list[float] | None:
        """The file may be newer than the checkpoint, and a worse policy must not replace it."""
        with contextlib.suppress(InputError):
            return load_policy(self._folder / POLICY_FILE).origin.get("score") if self._world.rank == 0 else None
        return None

    def _succeeded(self) -> bool:
        settings, latest = self._settings, self.rows[-self._settings.stop_streak :]
        marks = {"success_rate": settings.stop_at_success, "mean_return": settings.stop_at_return}
        return len(latest) == settings.stop_streak and any(
            mark is not None and all((value := row[name]) is not None and value >= mark for row in latest)
            for name, mark in marks.items()
        )

    def _seconds(self) -> float:
        return time.monotonic() - self._zero_time

    def _labelled_policy(self, **extra: object) -> Policy:
        origin = {name: getattr(self._settings, name) for name in ("env", "env_kwargs", "max_episode_steps", "algo")}
        origin |= {"wrapper": self._settings.wrapper} if self._settings.wrapper else {}
        origin |= {"steps": self._algorithm.steps, "versions": storage.package_versions()}
        return dataclasses.replace(self._algorithm.policy, origin=origin | extra)

    def _checkpoint_is_due(self, steps_before: int) -> bool:
        every = self._settings.checkpoint_every
        if every is None:
            return time.monotonic() >= self._checkpoint_due
        return _crossed(steps_before, self._algorithm.steps, every)

    def _checkpoint(self) -> None:
        start = time.monotonic()
        record = self._saved | {"rows": self.rows, "seconds": self._seconds()}
        checkpoint.save(self._folder, self._world, self._algorithm, self._labelled_policy(), record)
        end = time.monotonic()
        self._checkpoint_due = end + max(_CHECKPOINT_SECONDS, (end - start) / _CHECKPOINT_SHARE)

    def _interruption(self, number: int) -> Interrupted:
        launcher = f"mpirun -n {self._world.size} " if self._world.size > 1 else ""
        command = f"{launcher}her train --resume {shlex.quote(str(self._folder))}"
        if self._settings.env == FACTORY:
            command = f"her.train(her.Config(env=your_factory, resume={str(self._folder)!r}))"
        error = Interrupted(
            f"Stopped by {signal.Signals(number).name} at {self._algorithm.steps:,} steps, after a checkpoint. "
            f"Resume with:\n  {command}"
        )
        error.exit_status = 128 + number
        return error


def _crossed(before: int, after: int, every: int) -> bool:
    return after // every > before // every
