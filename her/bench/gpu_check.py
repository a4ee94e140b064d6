"""What launch/gpu-check.sh runs. A part that fails is recorded, and the others go on."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from her.bench import cuda, report
from her.engine.device import choose_device, thread_limit, usable_cores
from her.engine.graphs import CAPTURE_FAILED
from her.engine.launcher import mpirun
from her.engine.signals import kill_with_children
from her.errors import HerError
from her.formats import storage
from her.tracking.metrics_reader import read_metrics

_SECONDS = 570  # for the whole check
_LEARNT = 0.8  # the success rate that shows learning
_ENOUGH_STEPS = 50_000  # for that


class Check:
    def __init__(self, device: str, steps: int, folder: Path) -> None:
        self._device = device
        self._steps = steps
        self._folder = folder
        self._log = folder / "messages.txt"  # of the latest training job
        self._ranks = max(len(usable_cores()), 2)
        self._deadline = time.monotonic() + _SECONDS

    def agreement(self) -> dict[str, Any]:
        device, name = choose_device(self._device, 0)
        with thread_limit(1):
            result = cuda.measure(device, rounds=3)
        return result | {"device": name, "passed": result["agrees"]}

    def training(self, graphs: bool) -> dict[str, Any]:
        out = self._folder / f"graphs-{graphs}"
        self._finish(self._start(out, graphs))
        rows = read_metrics(out)
        curve = [{name: row[name] for name in ("steps", "updates", "seconds", "success_rate")} for row in rows]
        learnt = self._steps < _ENOUGH_STEPS or (rows[-1]["success_rate"] or 0) >= _LEARNT
        return {"ranks": rows[-1]["ranks"], "curve": curve, "passed": learnt}

    def resume(self) -> dict[str, Any]:
        """Kills a run with graphs after its first checkpoint, and compares its end with the uninterrupted one's."""
        out = self._folder / "killed"
        job = self._start(out, graphs=True)
        while not (out / "checkpoint").exists() and job.poll() is None and time.monotonic() < self._deadline:
            time.sleep(0.05)
        was_running = job.poll() is None
        self._kill(job)
        self._finish(self._launch("--resume", str(out)))
        ends = [read_metrics(folder)[-1] | {"seconds": 0} for folder in (out, self._folder / "graphs-True")]
        same = ends[0] == ends[1]
        return {"same_metrics": same, "passed": was_running and ends[0]["steps"] == ends[1]["steps"]}

    def _start(self, out: Path, graphs: bool) -> subprocess.Popen[bytes]:
        flags = {"env": "FetchPush-v4", "out": out, "device": self._device, "cuda_graphs": graphs, "learners": 1}
        flags |= {"steps": self._steps, "eval_every": max(self._steps // 6, 1), "seed": 1}
        return self._launch(*(f"--{name}={value}" for name, value in flags.items()))

    def _launch(self, *flags: str) -> subprocess.Popen[bytes]:
        command = [*mpirun(self._ranks), sys.executable, "-m", "her", "train", *flags]
        with self._log.open("wb") as log:
            return subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log)

    def _finish(self, job: subprocess.Popen[bytes]) -> None:
        try:
            status = job.wait(max(self._deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            self._kill(job)
            raise HerError("The check ran out of time. Lower --steps.") from None
        messages = self._log.read_text(errors="replace")
        print(messages, end="", file=sys.stderr)
        if status:
            raise HerError(f"Training ended with status {status}.")
        if CAPTURE_FAILED in messages:  # training goes on eagerly, so its status does not show this
            raise HerError(f"{CAPTURE_FAILED}.")

    def _kill(self, job: subprocess.Popen[bytes]) -> None:
        psutil.wait_procs(kill_with_children(job), timeout=10)


def main() -> int:
    parser = argparse.ArgumentParser(prog="launch/gpu-check.sh")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--out", type=Path, default=Path("results/gpu-check.json"))
    parser.add_argument("--steps", type=int, default=60_000, help="of each of the three runs")
    options = parser.parse_args()
    result = report.machine()
    with tempfile.TemporaryDirectory() as folder:
        check = Check(options.device, options.steps, Path(folder))
        parts: dict[str, Callable[[], dict[str, Any]]] = {
            "agreement": check.agreement,
            "eager": lambda: check.training(graphs=False),
            "graphs": lambda: check.training(graphs=True),
            "resume": check.resume,
        }
        for name, part in parts.items():
            try:
                result[name] = part()
            except HerError as error:
                result[name] = {"error": str(error), "passed": False}
            except Exception as error:  # finding the unexpected is what this check is for
                result[name] = {"error": repr(error), "traceback": traceback.format_exc(), "passed": False}
            verdict = "passed" if result[name]["passed"] else f"FAILED {result[name].get('error', '')}"
            remark = " (on the CPU, where nothing is captured)" if (name, options.device) == ("graphs", "cpu") else ""
            print(f"{name}: {verdict}{remark}", flush=True)
            storage.write_atomically(options.out, json.dumps(result, indent=1).encode() + b"\n")
    return int(not all(result[name]["passed"] for name in parts))


if __name__ == "__main__":
    sys.exit(main())
