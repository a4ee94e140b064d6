import argparse
from pathlib import Path

from her.arms.drafting.draft import Request, draft
from her.arms.model.mjcf import simulating
from her.engine.comm import Communicator
from her.envs.lookup import make_env
from her.errors import InputError
from her.formats import storage


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("kind", choices=["reach", "push", "pick", "stack"], help="what the arm is to do")
    parser.add_argument("--model", type=Path, required=True, metavar="FILE", help="the arm's MJCF or URDF file")
    parser.add_argument("--out", type=Path, metavar="FILE.toml", help="a new file (default: push.toml, and so on)")
    parser.add_argument("--effector", metavar="NAME", help="a site or a body (default: found in the model)")
    parser.add_argument("--gripper", metavar="NAME", help="an actuator or a joint (default: found in the model)")
    parser.add_argument("--objects", type=int, choices=[2, 3, 4], help="to push or to stack (default: 1 and 2)")
    options = parser.parse_args(arguments)
    if options.objects and options.kind not in ("push", "stack"):
        raise InputError(f"--objects is for push and stack, not for {options.kind}. Leave it out.")
    out = (options.out or Path(f"{options.kind}.toml")).expanduser()
    if out.suffix.lower() != ".toml":
        raise InputError(f"--out must end in .toml, not {out.name}.")
    if out.exists():
        raise InputError(f"{out} exists already. Delete it, or choose another --out.")
    model = options.model.expanduser()
    with simulating(model):
        request = Request(options.kind, model, options.effector, options.gripper, options.objects)
        text, choices = draft(request, out, Communicator().note)
    with storage.drafted(out) as file:
        file.write_bytes(text.encode(errors="surrogateescape"))
        make_env(str(file)).close()  # a file that would not train is not left behind
    print(*choices, f"Saved {out}. Next: her train --env {out}", sep="\n")
    Communicator().note(f"To look at it first: her view {out}")
