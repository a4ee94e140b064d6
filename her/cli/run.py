import argparse
import contextlib
import json
import math
from pathlib import Path
from typing import Any

from her.arms.deploy.controller import Controller
from her.arms.rig import simulated
from her.arms.rig.rig_file import Rig
from her.arms.rig.running import Runner
from her.arms.rig.station import Station, real_station
from her.arms.rig.workcell import Workcell
from her.cli.options import add_policy_options, task_options
from her.cli.rig_options import add_device_options, device_of
from her.engine.comm import Communicator
from her.engine.ranks import launched_rank
from her.engine.seeding import Purpose, episode_seeds
from her.envs.rendering import offscreen_backend
from her.errors import InputError
from her.evaluation.success import EPISODES, SEED
from her.evaluation.trained import open_trained

_ENDINGS = {"done": "done", "timeout": "out of time", "lost": "an object was lost"}


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_policy_options(parser, episodes=1)
    add_device_options(parser)
    parser.add_argument("--rig", type=Path, metavar="FILE.toml", help="from `her calibrate`; sim needs none")
    parser.add_argument(
        "--goal", action="append", metavar="NAME=X,Y,Z", help="repeatable (default: drawn as in training)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, with every episode")
    options = parser.parse_args(arguments)
    if launched_rank() > 0:
        return
    goals, seed = _goals(options.goal or []), SEED.parse(options.seed)
    seeds = episode_seeds(EPISODES.parse(options.episodes), seed, Purpose.EVALUATION)
    if options.robot != "sim" and not options.rig:
        raise InputError(f"A real arm needs --rig. Write one with: her calibrate TASK.toml --robot {options.robot}")
    policy, task = open_trained(options.policy, ranks=Communicator(), **task_options(options))
    episodes = []
    with contextlib.closing(task):
        controller, cell = Controller(policy), Workcell(task.env)
        station, rig = _station(options, cell, seed)
        with contextlib.closing(Runner(controller, cell, station, rig).run(seeds, goals)) as outcomes:
            for outcome in outcomes:
                episodes.append(outcome)
                truth = {None: "", True: ", a success", False: ", a failure"}[outcome["success"]]
                station.tell(f"Episode {len(episodes)}: {_ENDINGS[outcome['ending']]} in try {outcome['tries']}{truth}")
    done = sum(one["ending"] == "done" for one in episodes)
    rate = sum(one["success"] for one in episodes) / len(episodes) if options.robot == "sim" else None
    if options.json:
        print(json.dumps({"robot": options.robot, "done": done, "success_rate": rate, "episodes": episodes}))
    else:
        print(f"{done} of {len(episodes)} episodes done" + ("" if rate is None else f"; true success rate {rate:.3f}"))


def _station(options: argparse.Namespace, cell: Workcell, seed: int) -> tuple[Station, Rig]:
    rig = options.rig and Rig.read(options.rig.expanduser(), cell)
    device = device_of(options, rig)
    if device.robot == "sim":
        rig = rig or simulated.true_rig(cell, simulated.drawn_from(cell, seed))
        # A real arm's rig is taken as exact, which rehearses the task from its webcam's view.
        truth = simulated.true_rig(cell, rig.sim) if rig.sim else rig
        return simulated.SimStation(cell, truth, offscreen_backend() if cell.objects else None), rig
    if rig.robot != device.robot:
        raise InputError(f"{options.rig} is for --robot {rig.robot}. Calibrate the {device.robot}, and give that file.")
    return real_station(device, rig.camera.size if cell.objects and rig.camera else None, not options.yes), rig


def _goals(words: list[str]) -> dict[str, Any]:
    goals: dict[str, Any] = {}
    for word in words:
        name, _, text = word.rpartition("=")
        try:
            numbers = [float(number) for number in text.strip("[]() ").split(",")]
        except ValueError:
            numbers = [math.nan]
        if not name or name in goals or not all(map(math.isfinite, numbers)):
            raise InputError(f"--goal takes each name once, with metres, as in cube=0.25,0,0.02, and not {word!r}.")
        goals[name] = numbers
    return goals
