"""Runs every measurement and lays the results out."""

import importlib.metadata
import platform
from collections.abc import Callable
from typing import Any

from her.bench import end_to_end, pixels, rival, sampling, simulator, update
from her.bench.timing import timed
from her.engine.device import processor_name, thread_limit, usable_cores
from her.errors import InputError
from her.formats import storage


def machine() -> dict[str, Any]:
    versions = storage.package_versions() | {"python": platform.python_version()}
    for package in (rival.RIVALS[name].package for name in rival.installed()):
        versions[package] = importlib.metadata.version(package)
    return {"processor": processor_name(), "cores": len(usable_cores()), "versions": versions}


def run(rounds: int, note: Callable[[str], None]) -> dict[str, Any]:
    result: dict[str, Any] = machine() | {"rounds": rounds}
    with thread_limit(1):
        note("Timing the simulator")
        result["simulator"] = {env_id: simulator.measure(env_id, rounds) for env_id in simulator.TASKS}
        note("Timing the update and sampling")
        rivals = {}
        if "sb3" in rival.installed():  # JAX cannot be held to one thread, so SBX is timed on whole cycles only
            agent = rival.model("sb3", ranks=1)
            rivals["sb3"] = timed(lambda: agent.train(8, 256), 1, 8)
        result["update"] = update.measure(rounds, rivals)
        result["sampling"] = sampling.measure(rounds)
        note("Timing the camera")
        try:
            result["pixels"] = pixels.measure(rounds)
        except InputError as error:  # nothing can be drawn here
            note(f"note: {error}")
    note("Timing whole cycles")
    whole = end_to_end.measure(rounds)
    cycle = rival.CYCLE_STEPS / result["simulator"]["FetchPush-v4"]["bound"]
    cycle += rival.CYCLE_UPDATES / result["update"]["bound"]
    result["end_to_end"] = whole | {"bound": 2 * rival.CYCLE_STEPS / cycle}
    if "sb3" in whole:
        result["sb3_seconds_for_10k_steps"] = 10_000 / whole["sb3"]
    return result


def table(result: dict[str, Any]) -> str:
    """Markdown, so that it pastes into a page."""
    lines = ["| Measure, per second | her | Bound | Share of bound | Compared with | Its rate | Ratio |"]
    lines.append("|---|--:|--:|--:|---|--:|--:|")

    def row(measure: str, own: float | None, bound: float | None, other: str, theirs: float | None) -> None:
        if own:
            against_bound = f"{bound:,.1f} | {own / bound:.0%}" if bound else " | "
            against_other = f"{theirs:,.1f} | {own / theirs:.2f}x" if theirs else "not installed | "
            lines.append(f"| {measure} | {own:,.1f} | {against_bound} | {other} | {against_other} |")

    for env_id, rates in result["simulator"].items():
        row(f"{env_id} steps", rates["batched"], rates["bound"], "stock `env.step`", rates["stock"])
        row(f"{env_id} steps", rates["batched"], None, "`her.make_env`'s `step`", rates["stock_mended"])
    updates = result["update"]
    whole = result["end_to_end"]
    samples = result["sampling"]
    row("Updates, one core", updates["tuned"], updates["bound"], "Stable-Baselines3", updates.get("sb3"))
    row("Updates, one core", updates["tuned"], None, "autograd", updates["autograd"])
    row("Updates, default sizes", updates["default"], None, "autograd", updates["default_autograd"])
    row("Updates, your own critic", updates["default_own_critic"], None, "the built-in one", updates["default"])
    two = whole.get("two_ranks")
    row("Training steps, two ranks", two, whole["bound"], "Stable-Baselines3, two threads", whole.get("sb3"))
    row("Training steps, two ranks", two, None, "SBX, all cores", whole.get("sbx"))
    row("Training steps, two ranks", two, None, "one rank", whole["one_rank"])
    row("Training steps, `bfloat16`", whole.get("bfloat16"), None, "Stable-Baselines3, two threads", whole.get("sb3"))
    row("Samples, replay 1% full", samples["one_percent"], None, "full replay", samples["full"])
    if camera := result.get("pixels"):
        size = f"{pixels.SIZE} pixels"
        row(
            f"FetchPush-v4 steps, {size}",
            camera["frames"],
            None,
            "no camera",
            result["simulator"]["FetchPush-v4"]["stock_mended"],
        )
        row(f"Updates, {size}", camera["updates"], None, "default sizes", updates["default"])
        ratio = camera["replay_bytes"] / camera["frame_bytes"]
        lines.append(f"\nA full replay of those frames takes {ratio:.2f} times their bytes.")
    return "\n".join(lines)
