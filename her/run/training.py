"""Trains: one cycle after another, with evaluations and checkpoints between them."""

import contextlib
import dataclasses
import shlex
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from her.engine import ranks
from her.engine.signals import StopSignals
from her.errors import InputError, Interrupted
from her.policies.policy import Policy
from her.run import checkpoint
from her.run.about import read_about, write_about
from her.run.callback import Callback
from her.run.config import Config
from her.run.monitor import Monitor
from her.run.starting import Started, start
from her.run.stopping import is_finished
from her.settings.fields import as_table
from her.settings.run import FACTORY
from her.tracking.metrics import Row
from her.user_code import plugins

_CHECKPOINT_SECONDS = 180.0
_CHECKPOINT_SHARE = 0.02  # of the run's time: on a slow disk they come less often


@dataclass(frozen=True)
class Run:
    """A finished run, on every rank."""

    out: Path
    steps: int
    success_rate: float | None  # of the last evaluation
    metrics: list[Row]  # the rows of metrics.csv
    policy: Policy  # the last one; `load_policy(out)` gives the best


def train(config: Config, callback: Callback | None = None) -> Run:
    """Trains, or resumes. Under mpirun, every rank calls this. `callback` runs on rank 0 after each evaluation."""
    return train_since(config, time.monotonic(), callback)


def train_since(config: Config, launched: float, callback: Callback | None = None) -> Run:
    if not isinstance(config, Config):
        raise InputError(f"train takes a her.Config, not {type(config).__name__}: train(Config(env=..., out=...)).")
    if isinstance(callback, str):
        callback = plugins.load(callback, "callback")
    if callback is not None:
        plugins.require_signature(callback, "The callback", "progress")
    world = ranks.world()
    with world.ending_job_on_failure(), contextlib.ExitStack() as stack:
        signals = stack.enter_context(StopSignals(world))
        run = start(config, world, signals, stack)
        monitor = Monitor(run, launched, callback, stack)
        if run.finished:
            world.note("This run has finished. To extend it, give a new total with --steps.")
        else:
            with monitor.showing_progress():
                _run_cycles(run, monitor, signals)
        steps = run.agent.steps
        with world.together():
            if world.rank == 0 and not (run.finished and read_about(run.folder).get("finished_at") == steps):
                write_about(run.folder, finished_at=steps)
    policy = monitor.labelled_policy()
    if config.factory:  # so that this process can evaluate and render the run without being given it again
        policy = dataclasses.replace(policy, function=plugins.local_name(config.factory))
    return Run(run.folder, steps, monitor.rows[-1]["success_rate"] if monitor.rows else None, monitor.rows, policy)


def _run_cycles(run: Started, monitor: Monitor, signals: StopSignals) -> None:
    settings, agent = run.settings, run.agent
    checkpoint_due = time.monotonic() + _CHECKPOINT_SECONDS
    finished = False
    while not finished:
        before = agent.steps
        agent.cycle()
        monitor.advance()
        due = time.monotonic() >= checkpoint_due
        if every := settings.checkpoint_every:
            due = agent.steps // every > before // every
        if agent.steps >= settings.steps or agent.steps // settings.eval_every > before // settings.eval_every:
            finished = monitor.evaluate() or is_finished(agent.steps, monitor.rows, as_table(settings))
            due = due or len(monitor.rows) == 1
        # Clocks and signals differ between ranks, so they decide together.
        received, dues = zip(*agent.world.allgather((signals.received, due)), strict=True)
        if finished or max(received) or dues[0]:
            began = time.monotonic()
            checkpoint.save(run.folder, agent.world, agent, monitor.labelled_policy(), monitor.record())
            ended = time.monotonic()
            checkpoint_due = ended + max(_CHECKPOINT_SECONDS, (ended - began) / _CHECKPOINT_SHARE)
        if max(received) and not finished:
            raise _interruption(run, max(received))


def _interruption(run: Started, number: int) -> Interrupted:
    size = run.agent.world.size
    command = f"mpirun -n {size} " * (size > 1) + f"her train --resume {shlex.quote(str(run.folder))}"
    if run.settings.env == FACTORY:
        command = f"her.train(her.Config(env=your_factory, resume={str(run.folder)!r}))"
    return Interrupted(
        f"Stopped by {signal.Signals(number).name} at {run.agent.steps:,} {run.settings.unit}, "
        f"after a checkpoint. Resume with:\n  {command}",
        number,
    )
