import argparse
import contextlib
import importlib.util
import shlex
import time
from pathlib import Path

from her.cli.options import POLICY_HELP, add_task_options, task_options
from her.engine.comm import Communicator
from her.engine.ranks import launched_rank
from her.envs.source import Source
from her.envs.task import Task
from her.errors import InputError, suggestion
from her.evaluation.trained import open_trained
from her.formats import config_file
from her.policies.loading import policy_file, shipped_policies
from her.policies.pacing import Pace
from her.policies.policy import Policy
from her.settings.fields import Spec

_PORT = Spec("port", int, low=1, high=65535)
_MODELS = (".xml", ".urdf", ".mjcf", ".xacro", ".mjz")


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.epilog = "It listens on 127.0.0.1 only. From another machine, use ssh -L 8080:127.0.0.1:8080 HOST."
    parser.add_argument("policy", help=f"{POLICY_HELP}; or a task file or a task's id, to see it without a policy")
    add_task_options(parser)
    parser.add_argument("--port", default=8080, metavar="N", help="default: 8080, or the next one that is free")
    options = parser.parse_args(arguments)
    port = _PORT.parse(options.port)
    if importlib.util.find_spec("viser") is None:
        raise InputError("her view needs viser: run `pip install '.[view]'` in the checkout.")
    if launched_rank() > 0:
        return
    policy, task = _opened(options)
    from her.viewer.viewer import TICK, Viewer

    with contextlib.closing(task), contextlib.ExitStack() as stack:
        viewer = Viewer(task, policy, port, options.actor)
        stack.callback(viewer.server.stop)
        if (used := viewer.server.get_port()) != port:
            Communicator().note(f"note: port {port} is not free, so this view uses {used}.")
        print(f"Open http://127.0.0.1:{used} in a browser. Ctrl-C ends the view.", flush=True)
        for _ in Pace(TICK, time.monotonic, time.sleep):
            if viewer.server.get_clients():  # there is no need to simulate for nobody
                viewer.tick()


def _opened(options: argparse.Namespace) -> tuple[Policy | None, Task]:
    name, path = options.policy, Path(options.policy).expanduser()
    if path.suffix.lower() in _MODELS:
        raise InputError(
            f"{name} is a robot's model, and her view needs a task for it. Write one with "
            f"`her new push --model {shlex.quote(name)}`, and view the file that it makes."
        )
    if (path / "about.json").is_file() and not policy_file(path).exists():
        Communicator().note(f"{name} has saved no policy yet. Waiting for its first evaluation; Ctrl-C ends the wait.")
        while not policy_file(path).exists():
            time.sleep(0.2)
    is_policy = path.exists() or path.suffix == ".safetensors" or name in shipped_policies()
    if is_policy and not config_file.is_task_file(name):
        return open_trained(name, ranks=Communicator(), **task_options(options))
    if options.env:
        raise InputError(f"--env names the task for a policy, and there is no policy at {name}. Leave one of them out.")
    try:
        return None, Task(Source(name, options.env_kwargs or {}, wrappers=options.wrapper or ()), stock=True, copies=1)
    except InputError as error:
        if config_file.is_task_file(name) or "registered" not in str(error):
            raise
        hint = "" if "Did you mean" in str(error) or "Use " in str(error) else suggestion(name, shipped_policies())
        raise InputError(f"There is no run or policy at {name}.{hint or f' {error}'}") from error
