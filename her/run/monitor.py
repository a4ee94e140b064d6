"""Evaluates a run as it goes, and records and shows the results."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from typing import Any

from her.diagnosis.stalls import Warnings
from her.diagnosis.task_faults import missing_flag_warning
from her.engine.seeding import Purpose, episode_seeds
from her.evaluation.success import IN_RUN_EPISODES, NO_FLAG, outcomes, summarised, switching_goals_note
from her.formats import storage
from her.formats.storage import State
from her.policies.policy import Policy
from her.run.callback import Callback, Progress
from her.run.starting import Started
from her.run.tasks import recorded_period
from her.tracking.display import Display
from her.tracking.metrics import Row
from her.tracking.outputs import Outputs


class Monitor:
    def __init__(self, run: Started, launched: float, callback: Callback | None, stack: contextlib.ExitStack) -> None:
        """`stack` closes the files, which rank 0 alone has."""
        self.rows: list[Row] = list(run.record["rows"])
        self._settings = settings = run.settings
        self._task = task = run.agent.task
        self._algorithm = run.agent
        self._world = world = run.agent.world
        self._saved = run.record
        self._callback = callback
        self._zero_time = launched - run.record["seconds"]
        self._period = recorded_period(settings, task)
        self._episodes = (settings.eval_episodes or IN_RUN_EPISODES) if task.playable else 0
        self._warnings = Warnings(world, settings.steps)
        self._display: Display | None = None
        self._outputs: Outputs | None = None
        with world.together():
            if world.rank == 0:
                self._outputs = stack.enter_context(Outputs(run.folder, settings, run.algorithm_settings, self.rows))

    @contextlib.contextmanager
    def showing_progress(self) -> Iterator[None]:
        settings = self._settings
        self._score_best_again()
        with contextlib.ExitStack() as stack:
            if self._world.rank == 0:
                self._display = Display(settings.progress, self._algorithm.steps, settings.steps, settings.unit)
                stack.callback(self._display.close)
            yield

    def advance(self) -> None:
        if self._display:
            self._display.advance(self._algorithm.steps)

    def record(self) -> State:
        """What a checkpoint notes about the run."""
        return self._saved | {"rows": self.rows, "seconds": self._seconds(), "task_values": self._task.source.values}

    def evaluate(self) -> bool:
        """Adds a row. Returns whether the callback stopped the run."""
        algorithm = self._algorithm
        world = self._world
        result = self._measure(algorithm.policy, algorithm.steps)
        row: Row = {"steps": algorithm.steps, "updates": algorithm.updates, "seconds": round(self._seconds(), 2)}
        row |= {name: result[name] for name in ("success_rate", "mean_return", "episodes")}
        self.rows.append(row | algorithm.losses | result["diagnostics"] | {"ranks": world.size})
        self._warnings.check(self.rows, algorithm.q_range, algorithm.why_stalled())
        if result["episodes"] and result["success_rate"] is None and len(self.rows) == len(self._saved["rows"]) + 1:
            world.note(NO_FLAG)
            with world.together():
                if warning := missing_flag_warning(self._task):
                    world.note(warning)
        if note := switching_goals_note(result):
            self._warnings.once("switching", note)
        policy = self.labelled_policy(**self._score(result))
        progress = Progress(self.rows, policy)
        with world.together():
            if self._outputs and self._display:
                try:
                    if self._callback:
                        self._callback(progress)
                finally:  # a callback may prune the run by raising
                    self._outputs.record(self.rows, policy)
                self._display.evaluated(row)
        self.rows[-1], stopped, values = world.broadcast((self.rows[-1], progress.stopped, progress.task_values))
        with world.together():
            self._task.set_values(values)
        return stopped

    def _measure(self, policy: Policy, steps: int) -> dict[str, Any]:
        """Plays every episode: to stop early at a poor start would bias the rate downwards."""
        if not self._episodes:
            return dict.fromkeys(("success_rate", "mean_return")) | {"episodes": 0, "diagnostics": {}}
        seeds = episode_seeds(self._episodes, self._settings.seed, Purpose.IN_RUN_EVALUATION, steps)
        # A student plays its teachers' tasks in turn, and gets a success rate for each.
        tasks = self._algorithm.tasks
        played = []
        for number, task in enumerate(tasks):
            own = outcomes(policy, task.envs, task.horizon, seeds[number :: len(tasks)], self._world)
            for record, diagnostics in own:
                if len(tasks) > 1 and record["success"] is not None:
                    diagnostics[f"success_rate/{number + 1}"] = float(record["success"])
            played += own
        return summarised(played)

    def _score(self, result: dict[str, Any]) -> dict[str, Any]:
        """What a policy's origin holds to compete for the best."""
        spread = result.get("std_return", 0.0) if self._settings.best_by == "mean-minus-std" else 0.0
        score = [result["success_rate"] or 0.0, (result["mean_return"] or 0.0) - spread]
        return {"score": score, "score_episodes": result["episodes"]}

    def _score_best_again(self) -> None:
        """A resume may change the number of episodes, and a lucky score from a few must not beat one from many."""
        outputs = self._outputs
        if best := self._world.on_rank_0(lambda: outputs and outputs.best_scored_otherwise(self._episodes)):
            score = self._score(self._measure(best, best.origin["steps"]))
            with self._world.together():
                if self._outputs:
                    self._outputs.keep_best(dataclasses.replace(best, origin=best.origin | score))

    def _seconds(self) -> float:
        return time.monotonic() - self._zero_time

    def labelled_policy(self, **extra: object) -> Policy:
        origin = {name: getattr(self._settings, name) for name in ("env", "env_kwargs", "max_episode_steps", "algo")}
        origin |= {"wrapper": self._settings.wrapper} if self._settings.wrapper else {}
        origin |= {name: value for name in ("camera", "dataset") if (value := getattr(self._settings, name))}
        origin |= self._task.robot.description() if self._task.robot else {}
        if self._task.robot and (checksum := self._task.robot.checksum()):
            origin["task_checksum"] = checksum  # so that a copy of the policy notices an edited task file
        origin |= {"period": self._period} if self._period else {}
        origin |= {"steps": self._algorithm.steps, "versions": storage.package_versions()}
        return dataclasses.replace(self._algorithm.policy, origin=origin | extra)
