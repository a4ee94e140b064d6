"""The `her` command. Each subcommand is a module with `main(parser, arguments)`, imported only when used."""

import argparse
import importlib
import os
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from her.engine.comm import launched_rank
from her.errors import HerError, InputError, Interrupted, suggestion

LAUNCHED = time.monotonic()

COMMANDS = {
    "train": "train a policy, or resume a run",
    "eval": "measure a policy's success rate",
    "render": "watch a policy, or save a video of it",
    "plot": "draw runs' success against steps and time",
    "record": "save a policy's episodes as a Minari dataset",
    "export": "write a policy as an ONNX file",
    "bench": "measure speed against its bounds",
    "tasks": "list the Fetch and Hand tasks",
    "doctor": "check versions, MPI, the GPU and rendering",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    # Read when the maths libraries load: otherwise every rank starts a thread for every core.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, "1")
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
    command = arguments[0] if arguments else "--help"
    if command == "--version":
        print("her", importlib.import_module("her").__version__)
        return 0
    if command in ("-h", "--help"):
        print("usage: her COMMAND [options]\n\nGoal-conditioned robot learning with hindsight.\n")
        print("\n".join(f"  {name:8}{summary}" for name, summary in COMMANDS.items()))
        return 0 if arguments else 2
    if command not in COMMANDS:
        raise InputError(f"There is no command {command}.{suggestion(command, COMMANDS)} See `her --help`.")
    # No abbreviations: a flag added later would change their meaning.
    parser = Parser(prog=f"her {command}", description=COMMANDS[command], allow_abbrev=False)
    return importlib.import_module(f"her.cli.{command}").main(parser, arguments[1:]) or 0
