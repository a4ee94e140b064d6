import argparse
import itertools

from her.cli.train import config_from, train_with
from her.run.config import Config


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    train_with(lambda: _config(parser, arguments))


def _config(parser: argparse.ArgumentParser, arguments: list[str]) -> Config:
    runs = list(itertools.takewhile(lambda word: not word.startswith("-"), arguments))
    flags = ["--algo=distil", *(f"--teachers={run}" for run in runs), *arguments[len(runs) :]]
    return config_from(parser, flags, usage="[mpirun -n N] her distil RUN RUN... [--out DIR] [options]")
