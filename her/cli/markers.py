import argparse
import contextlib
from pathlib import Path

from her.arms.rig import printing
from her.cli.rig_options import add_task_file, opened
from her.errors import InputError


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_task_file(parser)
    parser.add_argument(
        "--out", type=Path, default=Path("markers.pdf"), metavar="FILE.pdf", help="default: markers.pdf"
    )
    options = parser.parse_args(arguments)
    out = options.out.expanduser()
    if out.suffix.lower() != ".pdf":
        raise InputError(f"--out must end in .pdf, not {out.name}.")
    cell = opened(options.task)
    with contextlib.closing(cell.env):
        pages = printing.pages(cell)
    printing.write_pdf(pages, out)
    print(f"Saved {out}, with {len(pages)} pages. Print it at actual size (100%), on matt paper.")
    for number, page in enumerate(pages, 1):
        if printing.is_oversize(page):
            print(f"Page {number} is larger than A4. Print it on larger paper, or as a poster.")
