import argparse
import json
from pathlib import Path

import numpy as np

from her.arms.rig import simulated
from her.arms.rig.calibration import calibrate
from her.arms.rig.station import real_station
from her.cli.options import KeywordArguments
from her.cli.rig_options import add_device_options, add_task_file, device_of, opened
from her.engine.comm import Communicator
from her.envs.rendering import offscreen_backend
from her.errors import InputError
from her.evaluation.success import SEED

_TABLE_SLACK = 0.005


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_task_file(parser)
    add_device_options(parser)
    parser.add_argument("--out", type=Path, default=Path("rig.toml"), metavar="FILE.toml", help="default: rig.toml")
    parser.add_argument("--seed", default=0, metavar="S", help="draws the camera and the faults of sim (default: 0)")
    parser.add_argument("--env-kwargs", nargs="+", action=KeywordArguments, metavar="KEY=VALUE", help="for the task")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args(arguments)
    out, device, seed = options.out.expanduser(), device_of(options), SEED.parse(options.seed)
    if out.suffix.lower() != ".toml":
        raise InputError(f"--out must end in .toml, not {out.name}.")
    if out.exists():
        raise InputError(f"{out} exists already. Delete it, or choose another --out.")
    cell, truth = opened(options.task, options.env_kwargs), None
    if device.robot == "sim":
        truth = simulated.true_rig(cell, simulated.drawn_from(cell, seed))
        station = simulated.SimStation(cell, truth, offscreen_backend())
        station.hold_card(seed)
    rig, views, pixels, table, sees_all = calibrate(
        cell, station if truth else real_station(device, asks=not options.yes)
    )
    rig = rig.model_copy(update={"sim": truth and truth.sim})
    rig.write(out)
    result = {"views": views, "pixels": pixels, "error": rig.error, "table": table}
    lines = [
        f"{one.name}: zero {np.degrees(one.zero):+.1f} degrees" + ", reversed" * (one.sign < 0) for one in rig.joint
    ]
    lines += [f"From {views} poses, {1000 * rig.error:.1f} mm of error remains at the effector ({pixels:.2f} pixels)."]
    if truth:
        errors = simulated.effector_errors(cell, rig, truth)
        result |= dict(zip(("true_error", "true_error_to_camera"), errors, strict=True))
        lines += [
            "Its true error is at most {:.1f} mm, and {:.1f} mm to what the camera sees.".format(
                *np.multiply(errors, 1000)
            )
        ]
    if not sees_all:
        Communicator().note("warning: the webcam misses a part of the task's regions. Move it, and calibrate again.")
    if abs(table) > _TABLE_SLACK:
        Communicator().note(
            f"warning: the table is {1000 * abs(table):.0f} mm {'higher' if table > 0 else 'lower'} than in the task. "
            "Correct the task file's table and regions, and train again."
        )
    print(json.dumps(result) if options.json else "\n".join([*lines, f"Saved {out}."]))
