"""The `her` command. Each subcommand is a module with `main(parser, arguments)`, imported only when used."""

import argparse
import importlib
import io
import os
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from her.engine.ranks import launched_rank
from her.errors import HerError, InputError, Interrupted, suggestion

LAUNCHED = time.monotonic()

COMMANDS = {
    "new": "write a task file for your arm's model",
    "train": "train a policy, or resume a run",
    "sweep": "train several seeds of a grid of settings",
    "distil": "make one adaptive policy from runs under different physics",
    "eval": "measure a policy's success rate",
    "render": "watch a policy, or save a video of it",
    "view": "show a policy or a task file live, in a browser",
    "plot": "draw runs' success against steps and time",
    "table": "summarise runs as Markdown, CSV or LaTeX",
    "markers": "print the markers that a webcam tracks",
    "calibrate": "fit a webcam and an arm's joints to the arm's model",
    "run": "run a task file's policy on an arm, with a webcam",
    "record": "save a policy's episodes as a Minari or LeRobot dataset",
    "export": "write a policy as an ONNX file",
    "bench": "measure speed against its bounds",
    "tasks": "list the Fetch and Hand tasks, and the shipped policies",
    "doctor": "check versions, MPI, the GPU and rendering",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    # Read when the maths libraries load: otherwise every rank starts a thread for every core.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    if argv is None:  # run as a command, and not called from Python
        _reserve_standard_output()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a terminal may lack the characters of a label or a path
            stream.reconfigure(errors="backslashreplace")
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except HerError as error:
        if launched_rank() == 0:
            print(
                error if isinstance(error, Interrupted) else f"her: error: {error}",
                file=sys.stderr,
                flush=True,
            )
        elif not error.on_all_ranks:
            # A launcher ends the job at the first exit, so rank 0 gets time to give the same message.
            time.sleep(5)
            print(f"her: error on rank {launched_rank()}: {error}", file=sys.stderr, flush=True)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `her tasks | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _dispatch(arguments: list[str]) -> int:
    top = Parser(prog="her", description="Goal-conditioned robot learning with hindsight.", allow_abbrev=False)
    top.add_argument("--version", action="store_true", help="print the version")
    commands = top.add_subparsers(dest="command", metavar="COMMAND")
    # No abbreviations: a flag added later would change their meaning.
    parsers = {
        name: commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for name, summary in COMMANDS.items()
    }
    if arguments[:1] in ([], ["-h"], ["--help"]):
        top.print_help()
        return 0 if arguments else 2
    if arguments[0] not in COMMANDS and not arguments[0].startswith("-"):
        raise InputError(f"There is no command {arguments[0]}.{suggestion(arguments[0], COMMANDS)} See `her --help`.")
    # Only the first word is read here: a command adds its flags once its module is imported.
    if arguments[0] not in COMMANDS and top.parse_args(arguments[:1]).version:
        print("her", importlib.import_module("her").__version__)
        return 0
    return importlib.import_module(f"her.cli.{arguments[0]}").main(parsers[arguments[0]], arguments[1:]) or 0


def _reserve_standard_output() -> None:
    """Sends what C code prints to standard error, so that standard output holds the result alone."""
    sys.stdout.flush()
    result = os.dup(1)
    os.dup2(2, 1)
    sys.stdout = os.fdopen(result, "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors)
    sys.stdout.reconfigure(line_buffering=True)
