import argparse
import contextlib
import importlib.util
import time

from her.cli.options import POLICY_HELP, add_task_options, task_options
from her.engine.comm import Communicator
from her.engine.ranks import launched_rank
from her.envs.source import Source
from her.envs.task import Task
from her.errors import InputError
from her.evaluation.trained import open_trained
from her.formats.config_file import is_task_file
from her.policies.pacing import Pace
from her.settings.fields import Spec

_PORT = Spec("port", int, low=1, high=65535)


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.epilog = "It listens on 127.0.0.1 only. From another machine, use ssh -L 8080:127.0.0.1:8080 HOST."
    parser.add_argument("policy", help=f"{POLICY_HELP}; or a task file, to see its regions")
    add_task_options(parser)
    parser.add_argument("--port", default=8080, metavar="N", help="default: 8080, or the next one that is free")
    options = parser.parse_args(arguments)
    port = _PORT.parse(options.port)
    if importlib.util.find_spec("viser") is None:
        raise InputError("her view needs viser: run `pip install '.[view]'` in the checkout.")
    if launched_rank() > 0:
        return
    from her.reports.viewer import Viewer

    if is_task_file(options.policy):
        policy, task = None, Task(Source(options.policy, options.env_kwargs or {}), stock=True, copies=1)
    else:
        policy, task = open_trained(options.policy, ranks=Communicator(), **task_options(options))
    with contextlib.closing(task), contextlib.ExitStack() as stack:
        if not task.robot:
            raise InputError(f"her view shows task files, Fetch and the Hand. For {task.name}, use her render.")
        viewer = Viewer(task, policy, port)
        stack.callback(viewer.server.stop)
        print(f"Open http://127.0.0.1:{viewer.server.get_port()} in a browser. Ctrl-C ends the view.", flush=True)
        for _ in Pace(task.period or 0.05, time.monotonic, time.sleep):
            if viewer.server.get_clients():  # there is no need to simulate for nobody
                viewer.tick()
