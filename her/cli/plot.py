import argparse
from pathlib import Path

from her.engine.comm import Communicator
from her.run.curves import find_runs, plot


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.epilog = "Runs that differ only in seed become one line: their median, with their range shaded."
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="run folders, or folders of them")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="a .png, .svg or .pdf file")
    options = parser.parse_args(arguments)
    curves = find_runs(options.folders)
    plot(curves, options.out)
    Communicator().note(f"Saved {options.out}: {len(curves)} run{'s' * (len(curves) > 1)}")
