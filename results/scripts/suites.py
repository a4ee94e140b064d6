"""Trains each task of a suite with no settings and one seed, until it succeeds or has made 100,000 decisions.

python results/scripts/suites.py metaworld|ogbench --out FOLDER [--unseen] [--only TASK ...]

The same command again skips finished runs and resumes cut ones. Any other option goes to `her sweep`, such as --jobs 2
or --steps 500000. `her table FOLDER` gives the results. The suites are not part of her. Install them with
`pip install --no-deps metaworld==3.1.2 ogbench==1.2.2 dm_control dm-env dm-tree lxml`.
"""

import argparse
import os
import sys
import tomllib
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "docs/examples"
TASKS = {
    "metaworld": list(tomllib.loads((EXAMPLES / "metaworld_goals.toml").read_text())),
    "ogbench": ["cube-single", "cube-double", "cube-triple"],
}
# Drawn by random.Random(0).sample from the sorted 39 tasks that the project had never named. Nothing is tuned on them.
UNSEEN = {
    "box-close",
    "button-press-topdown",
    "button-press-wall",
    "disassemble",
    "drawer-close",
    "faucet-close",
    "hammer",
    "hand-insert",
    "lever-pull",
    "peg-insert-side",
    "peg-unplug-side",
    "plate-slide-side",
    "push-back",
    "push-wall",
    "stick-pull",
}
PROTOCOL = ["--seeds=1", "--steps=100000", "--final-episodes=100"]
# These evaluations only decide when to stop. The final one, on new episodes, gives the figure.
PROTOCOL += ["--eval-every=5000", "--eval-episodes=40", "--stop-at-success=0.975", "--stop-streak=1"]


def sweep_flags(arguments: list[str]) -> list[str]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("suite", choices=TASKS)
    parser.add_argument("--unseen", action="store_true", help="run Meta-World's 15 unseen tasks, and not the other 35")
    parser.add_argument("--only", nargs="+", default=[], metavar="TASK", help="run only these, such as pick-place")
    options, others = parser.parse_known_args(arguments)
    names = [name for name in TASKS[options.suite] if (name in UNSEEN) == options.unseen]
    if not names:
        parser.error(f"{options.suite} has no unseen tasks. Leave out --unseen.")
    if wrong := sorted(set(options.only) - set(names)):
        parser.error(f"{wrong[0]} is not among the {'unseen' if options.unseen else 'seen'} tasks: {', '.join(names)}.")
    ids = [f"{options.suite}_goals:{name.title().replace('-', '')}-v0" for name in options.only or names]
    return [f"--grid=env={','.join(ids)}", *PROTOCOL, *others]


if __name__ == "__main__":
    flags = sweep_flags(sys.argv[1:])
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(EXAMPLES), os.environ.get("PYTHONPATH")]))
    os.execv(sys.executable, [sys.executable, "-m", "her", "sweep", *flags])
