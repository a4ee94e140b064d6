import argparse
import contextlib
from pathlib import Path

from her.cli.options import add_policy_options, outcome
from her.engine.comm import Communicator, launched_rank
from her.envs.rendering import select_backend
from her.errors import InputError
from her.reports.video import render
from her.run.evaluation import EPISODES, SEED
from her.run.trained import open_trained
from her.seeding import Purpose, episode_seeds
from her.settings import Spec

_SIZE = Spec("size", int, (), True, "the video's width in pixels", low=16, high=4096)


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_policy_options(parser, episodes=3)
    parser.add_argument("--out", type=Path, metavar="FILE", help="an .mp4 or .gif file (default: a window)")
    parser.add_argument("--size", metavar="PIXELS", help=_SIZE.description)
    options = parser.parse_args(arguments)
    if launched_rank() > 0:
        return
    if options.out and options.out.suffix.lower() not in (".mp4", ".gif"):
        raise InputError(f"--out must end in .mp4 or .gif, not {options.out.name}.")
    # The same episodes as `her eval` plays with this seed.
    seeds = episode_seeds(EPISODES.parse(options.episodes), SEED.parse(options.seed), Purpose.EVALUATION)
    size, alone = _SIZE.parse(options.size), Communicator()
    missing = select_backend(window=options.out is None)
    policy, task = open_trained(options.policy, options.env, options.env_kwargs, alone, options.wrapper)
    with contextlib.closing(task):
        if missing and (options.out is None or task.uses_mujoco):  # other tasks need no OpenGL
            raise missing
        flags = render(policy, task, seeds, options.out, size)
    alone.note(f"{f'Saved {options.out}' if options.out else 'Played'}: {outcome(flags)}")
