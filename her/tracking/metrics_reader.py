"""Reads metrics.csv, also after a trip through a spreadsheet."""

import csv
import io
import itertools
import json
import math
import re
from pathlib import Path

from her.errors import InputError
from her.formats import limits, storage
from her.tracking.metrics import FILE_NAME, FORMAT_VERSION, Row

_NEEDED = ("steps", "seconds", "success_rate", "mean_return")
_OWN = {*_NEEDED, "updates", "episodes", "ranks", "format_version"}
_HEADER = re.compile(r"(?im)^(?=.*\bsteps\b)(?=.*\bsuccess[_ ]rate\b).*")
_WHOLE = re.compile(r"\d+([.,]0{1,2})?")


def read_metrics(folder: Path) -> list[Row]:
    """The rows in order of steps. A column of text, such as a user's notes, is left out."""
    path = folder / FILE_NAME
    try:
        raw = storage.read_bytes(path, limits.METRICS_BYTES, "metrics file")
        text = io.StringIO(raw.decode(json.detect_encoding(raw), "replace"), newline=None).read()
        names, cells = _table(path, text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Name a run folder.") from error
    except csv.Error as error:
        raise InputError(f"{path} is not a table that can be read ({error}). Save it as CSV.") from error
    if missing := [name for name in _NEEDED if name not in names]:
        raise InputError(f"{path} is not a metrics file: it has no column {missing[0]}. Restore that column.")
    columns = {name: [row[index] for row in cells] for index, name in enumerate(names) if name}
    for version in set(columns.pop("format_version", ())) - {""}:
        storage.check_version(path, re.sub(r"[.,]0+$", "", version), FORMAT_VERSION)
    numbers = _numbers(path, columns)
    rows = [dict(zip(numbers, values, strict=True)) for values in zip(*numbers.values(), strict=True)]
    rows.sort(key=lambda row: row["steps"] or 0)
    for first, second in itertools.pairwise(rows):
        if first["steps"] == second["steps"]:
            raise InputError(f"{path} has two rows for {first['steps']:,.0f} steps, so it is ambiguous. Keep one.")
    return rows


def _table(path: Path, text: str) -> tuple[list[str], list[list[str]]]:
    """The columns' names and the rows' cells. Titles above the header and empty rows are skipped."""
    header = _HEADER.search(text)
    if header is None:
        raise InputError(f"{path} is not a metrics file: no line names steps and success_rate. Restore its header.")
    separator = csv.Sniffer().sniff(header[0][:10_000], ",;\t|").delimiter
    lines = csv.reader(io.StringIO(text[header.start() :]), delimiter=separator, skipinitialspace=True)
    first, *rows = ([cell.strip() for cell in line] for line in lines if any(map(str.strip, line)))
    # A spreadsheet may have capitalised the names. Case is kept only where it tells two columns apart.
    plain = [name.lower().replace(" ", "_") for name in first]
    recased = "steps" not in first
    names = [lower if recased or lower in _OWN else name for name, lower in zip(first, plain, strict=True)]
    if twice := [name for name in _NEEDED if names.count(name) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]}, so it is ambiguous. Keep one.")
    width = max(index for index, name in enumerate(names) if name) + 1
    if any(any(row[width:]) and len(row) > len(names) for row in rows):
        raise InputError(
            f"{path} has a row with more cells than its header, as when commas both separate cells and mark "
            "decimals. Save it with semicolons between cells, or with decimal points."
        )
    return names, [row + [""] * (len(names) - len(row)) for row in rows]


def _numbers(path: Path, columns: dict[str, list[str]]) -> dict[str, list[float | None]]:
    """A point or a comma marks decimals. Thousands separators are found in the steps, and refused."""
    if odd := [cell for cell in columns["steps"] if not _WHOLE.fullmatch(cell)]:
        raise InputError(
            f"{path} has {odd[0]!r:.80} among its steps, which is no plain whole number. Save it without "
            "thousands separators, and delete rows that were added by hand."
        )
    numbers = {}
    for name, cells in columns.items():
        try:
            values = [float(cell.replace(",", ".") or "nan") for cell in cells]
        except ValueError as error:
            if name in _OWN:
                raise InputError(
                    f"{path} cannot be read: in its column {name}, {str(error)[:120]}. Save plain numbers, without "
                    "percent signs or thousands separators."
                ) from error
        else:
            numbers[name] = [None if math.isnan(value) else value for value in values]
    return numbers
