import argparse
import itertools

from her.cli import train


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    runs = list(itertools.takewhile(lambda word: not word.startswith("-"), arguments))
    flags = ["--algo=distil", *(f"--teachers={run}" for run in runs), *arguments[len(runs) :]]
    train.main(parser, flags, usage="[mpirun -n N] her distil RUN RUN... [--out DIR] [options]")
