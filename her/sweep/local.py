"""Runs a sweep's jobs on this machine, each on cores of its own."""

import concurrent.futures
import contextlib
import datetime
import json
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence

import psutil

from her.engine.device import processor_name, usable_cores
from her.engine.launcher import REFUSES_ROOT, mpirun
from her.engine.signals import stops_calling
from her.errors import HerError, Interrupted
from her.formats import storage
from her.reports.record import FINAL_FILE, read_run
from her.run.folder import RunFolder
from her.sweep.plan import Job

FINAL_SEED = 2026  # of the final evaluations' episodes

_REPORT_SECONDS = 30
_LOG_TAIL = 20_000  # bytes
_BOX = re.compile(r"(?ms)^-{20,}\n(.*?)^-{20,}$")  # Open MPI's messages


def is_done(job: Job, final_episodes: int | None) -> bool:
    if job.steps_done() < job.steps:
        return False
    run = read_run(job.folder)
    final = run.final.get("final", {})
    return not final_episodes or (final.get("episodes"), final.get("policy_steps")) == (final_episodes, run.steps)


def _cause(log: str) -> str:
    """Why a job failed, in one line. Open MPI's own reports come last in a log, and end in a line of dashes."""
    if "--allow-run-as-root" in log:
        return REFUSES_ROOT
    lines = _BOX.sub("", log).strip().splitlines()
    errors = [line for line in lines if re.match(r"her: error|[\w.]+(Error|Exception): ", line)]
    boxes = [" ".join(box.strip().partition("\n\n")[0].split()) for box in _BOX.findall(log)]
    return next(iter(errors[-1:] or boxes or lines[-1:]), "it left no message")


class Runner:
    def __init__(self, ranks: int, at_once: int, final_episodes: int | None, note: Callable[[str], None]) -> None:
        self._ranks = ranks
        self._at_once = at_once
        self._final_episodes = final_episodes
        self._note = note
        self._free_cores: queue.SimpleQueue[list[int]] = queue.SimpleQueue()
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.RLock()
        self._stop = 0
        self._launcher = mpirun(ranks)

    def run(self, jobs: Sequence[Job]) -> None:
        """Raises at the end if any job failed."""
        waiting = [job for job in jobs if not is_done(job, self._final_episodes)]
        self._note(f"{len(jobs)} runs: {len(jobs) - len(waiting)} finished before, {len(waiting)} to go")
        self._share_cores(max(job.threads for job in jobs))
        start = time.monotonic()
        steps_before = sum(job.steps_done() for job in waiting)
        steps_wanted = sum(job.steps for job in waiting)
        steps_ended = 0
        failed: list[str] = []
        with stops_calling(self._forward), concurrent.futures.ThreadPoolExecutor(self._at_once) as pool:
            pending = {pool.submit(self._run_one, job): job for job in waiting}
            while pending:
                ended, _ = concurrent.futures.wait(pending, _REPORT_SECONDS, concurrent.futures.FIRST_COMPLETED)
                for future in ended:
                    job = pending.pop(future)
                    steps_ended += job.steps
                    if failure := future.result():
                        failed.append(f"{job.folder}: {failure}")
                steps = steps_ended + sum(job.steps_done() for future, job in pending.items() if future.running())
                speed = max(steps - steps_before, 0) / (time.monotonic() - start)
                left = datetime.timedelta(seconds=round((steps_wanted - steps) / speed)) if speed else "-"
                if not self._stop:
                    self._note(f"{len(jobs) - len(pending)}/{len(jobs)} runs  {len(failed)} failed  {left} left")
        if self._stop:
            name = signal.Signals(self._stop).name
            raise Interrupted(f"Stopped by {name}. The same command goes on from here.", self._stop)
        if failed:
            raise HerError("\n  ".join([f"{len(failed)} of {len(jobs)} runs failed:", *sorted(failed)]))

    def _share_cores(self, threads: int) -> None:
        cores = sorted(usable_cores())
        each = self._ranks * threads
        if self._at_once * each > len(cores):
            self._at_once = max(len(cores) // each, 1)
            self._note(f"note: a run takes {each} of the {len(cores)} cores, so {self._at_once} will run at once.")
        for slot in range(self._at_once):
            self._free_cores.put(cores[slot * len(cores) // self._at_once : (slot + 1) * len(cores) // self._at_once])

    def _run_one(self, job: Job) -> str | None:
        """Returns why it failed, if it did."""
        cores = self._free_cores.get()
        try:
            # A run may outlive a sweep that was killed.
            while job.folder.exists() and RunFolder.in_use(job.folder) and not self._stop:
                time.sleep(0.5)
            place = f"--resume={job.folder}" if job.started else f"--out={job.folder}"
            flags = [*job.flags, f"--steps={job.steps}", "--progress=plain", place]
            if job.steps_done() < job.steps:
                self._her(job, cores, "train", *flags)
            if self._final_episodes:
                self._evaluate(job, cores)
        except (HerError, OSError) as error:
            return str(error)
        finally:
            self._free_cores.put(cores)
        return None

    def _evaluate(self, job: Job, cores: list[int]) -> None:
        options = [f"--episodes={self._final_episodes}", f"--seed={FINAL_SEED}", "--json", *job.code_flags]
        final = json.loads(self._her(job, cores, "eval", str(job.folder.absolute() / "checkpoint"), *options))
        del final["per_episode"]
        record = {"processor": processor_name(), "cores": os.cpu_count(), "versions": storage.package_versions()}
        storage.write_atomically(job.folder / FINAL_FILE, json.dumps(record | {"final": final}, indent=2).encode())

    def _her(self, job: Job, cores: list[int], *arguments: str) -> bytes:
        job.log.parent.mkdir(parents=True, exist_ok=True)
        with job.log.open("ab") as log, self._lock:
            if self._stop:
                raise Interrupted
            start = log.tell()
            command = [*self._launcher, sys.executable, "-m", "her", *arguments]
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log)
            self._processes.add(process)
        with contextlib.suppress(AttributeError, psutil.Error):  # macOS cannot pin
            psutil.Process(process.pid).cpu_affinity(cores)
        output = process.communicate()[0]
        self._processes.discard(process)
        if process.returncode:
            said = job.log.read_bytes()[start:][-_LOG_TAIL:].decode(errors="replace")
            raise HerError(f"status {process.returncode}: {_cause(said)} (see {job.log})")
        return output

    def _forward(self, number: int, frame: object) -> None:
        """Takes a stop signal. Each run then checkpoints, and no new one starts."""
        with self._lock:
            self._stop = number
            for process in list(self._processes):
                process.send_signal(signal.SIGUSR1)  # which every MPI launcher passes on
