import argparse
import json
from typing import Any

from her.bench import cuda, report, rival
from her.engine.comm import Communicator
from her.engine.device import choose_device, thread_limit
from her.engine.ranks import launched_size
from her.errors import InputError
from her.settings.fields import Spec

_ROUNDS = Spec("rounds", int, (), False, "turns for each contestant (default: 15)", low=1)


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    parser.add_argument("--rounds", default=15, metavar="N", help=_ROUNDS.description)
    parser.add_argument(
        "--device",
        choices=["cpu", "cuda"],
        default="cpu",
        help="cuda checks the GPU against the CPU and times it",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args(arguments)
    rounds = _ROUNDS.parse(options.rounds)
    note = Communicator().note
    if (launched_size() or 1) > 1:
        raise InputError("bench starts its own ranks. Run it without mpirun.")
    if options.device == "cuda":
        device, name = choose_device("cuda", 0)
        with thread_limit(1):
            result = report.machine() | {"device": name} | cuda.measure(device, rounds)
        print(json.dumps(result) if options.json else _cuda_summary(result))
        return 0 if result["agrees"] else 1
    if len(rival.installed()) < len(rival.RIVALS):
        note("note: to compare with Stable-Baselines3 and SBX, run `pip install '.[bench]'` in the checkout.")
    result = report.run(rounds, note)
    versions = ", ".join(f"{name} {version}" for name, version in result["versions"].items())
    heading = f"{result['processor']}, {result['cores']} cores; {versions}; medians of {rounds} rounds\n"
    print(json.dumps(result) if options.json else f"{heading}\n{report.table(result)}")
    return 0


def _cuda_summary(result: dict[str, Any]) -> str:
    errors = ", ".join(f"{name} {error:.1e}" for name, error in result["errors"].items())
    rates = ", ".join(f"{name} {rate:,.0f}" for name, rate in result["updates_per_second"].items())
    return (
        f"{result['device']} {'agrees' if result['agrees'] else 'DISAGREES'} with the CPU. Relative errors: {errors}\n"
        f"Updates a second: {rates}. Graph capture {'worked' if result['captured'] else 'failed, so it ran eagerly'}."
    )
