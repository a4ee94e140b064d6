"""What the commands for an arm and its webcam share."""

import argparse
from typing import Any

from her.arms.rig.rig_file import Device
from her.arms.rig.workcell import Workcell
from her.envs.lookup import make_env
from her.errors import InputError
from her.formats.config_file import is_task_file


def add_task_file(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK.toml", help="a task file, such as `her new` writes")


def opened(task: str, kwargs: dict[str, Any] | None = None) -> Workcell:
    if not is_task_file(task):
        raise InputError(f"{task} is not a task file, whose name ends in .toml. `her new` writes one.")
    return Workcell(make_env(task, **kwargs or {}))


def add_device_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--robot", required=True, metavar="TYPE", help="sim, or LeRobot's type, such as so101_follower")
    parser.add_argument("--port", metavar="DEVICE", help="the arm's serial port")
    parser.add_argument("--id", metavar="NAME", help="the arm's id in lerobot-calibrate")
    parser.add_argument("--webcam", metavar="N", help="its number, or its path")
    parser.add_argument("--yes", action="store_true", help="move a real arm without asking")


def device_of(options: argparse.Namespace, stored: Device | None = None) -> Device:
    """The flags go over what a rig file has stored."""
    given = {name: value for name in Device.model_fields if (value := getattr(options, name)) is not None}
    if options.robot == "sim" and len(given) > 1:
        raise InputError("--robot sim has no port, id or webcam to choose. Leave those flags out.")
    if given.get("webcam", "").isdecimal():
        given["webcam"] = int(given["webcam"])
    return Device(**(stored.model_dump(include=set(Device.model_fields)) if stored else {}) | given)
