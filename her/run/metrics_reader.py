"""Reads metrics.csv, also after a trip through a spreadsheet."""

import csv
import io
import itertools
import json
import math
import re
from pathlib import Path

from her import limits, storage
from her.errors import InputError
from her.run.metrics import FILE_NAME, FORMAT_VERSION, Row

_NEEDED = ("steps", "seconds", "success_rate", "mean_return")
_OWN = {*_NEEDED, "updates", "episodes", "ranks", "format_version"}
_HEADER = re.compile(r"(?im)^(?=.*\bsteps\b)(?=.*\bsuccess[_ ]rate\b).*")
# For each decimal mark: what a number looks like, and the marks that may group its thousands.
_GROUPING = {".": ",' \u00a0\u202f", ",": ".' \u00a0\u202f"}
_NUMBER = {
    mark: re.compile(
        rf"[-+]?([1-9]\d{{0,2}}([{groups}]\d{{3}})+|\d*)([{mark}]\d*)?(e[-+]?\d+)?\s?%?|[-+]?(nan|inf)", re.I
    )
    for mark, groups in _GROUPING.items()
}


def read_metrics(folder: Path) -> list[Row]:
    """The rows in order of steps. A column of text, such as a user's notes, is left out."""
    path = folder / FILE_NAME
    try:
        raw = storage.read_bytes(path, limits.METRICS_BYTES, "metrics file")
        text = io.StringIO(raw.decode(json.detect_encoding(raw), "replace"), newline=None).read()
        names, cells, separator = _table(path, text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Name a run folder.") from error
    except csv.Error as error:
        raise InputError(f"{path} is not a table that can be read ({error}). Save it as CSV.") from error
    if missing := [name for name in _NEEDED if name not in names]:
        raise InputError(f"{path} is not a metrics file: it has no column {missing[0]}. Restore that column.")
    columns = {name: [row[index] for row in cells] for index, name in enumerate(names) if name}
    for version in set(columns.pop("format_version", ())) - {""}:
        storage.check_version(path, re.sub(r"[.,]0+$", "", version), FORMAT_VERSION)
    numbers = _numbers(path, columns, separator)
    rows = [dict(zip(numbers, values, strict=True)) for values in zip(*numbers.values(), strict=True)]
    if any(row["steps"] is None or not (row["steps"] >= 0 and row["steps"].is_integer()) for row in rows):
        raise InputError(f"{path} has a row without a whole number of steps. Delete rows that were added by hand.")
    rows.sort(key=lambda row: row["steps"] or 0)
    for first, second in itertools.pairwise(rows):
        if first["steps"] == second["steps"]:
            raise InputError(f"{path} has two rows for {first['steps']:,.0f} steps, so it is ambiguous. Keep one.")
    return rows


def _table(path: Path, text: str) -> tuple[list[str], list[list[str]], str]:
    """The columns' names, the rows' cells and the separator. Titles above the header and empty rows are skipped."""
    header = _HEADER.search(text)
    if header is None:
        raise InputError(f"{path} is not a metrics file: no line names steps and success_rate. Restore its header.")
    separator = csv.Sniffer().sniff(header[0][:10_000], ",;\t|").delimiter
    lines = csv.reader(io.StringIO(text[header.start() :]), delimiter=separator, skipinitialspace=True)
    first, *rows = ([cell.strip() for cell in line] for line in lines if any(map(str.strip, line)))
    # Capitals are undone, unless they set one of a user's columns apart.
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
    return names, [row + [""] * (len(names) - len(row)) for row in rows], separator


def _numbers(path: Path, columns: dict[str, list[str]], separator: str) -> dict[str, list[float | None]]:
    """Tries both decimal marks on the whole file. It is ambiguous if they give different numbers."""
    readings = []
    for mark in _NUMBER:
        parsed = {name: _column(cells, mark) for name, cells in columns.items()}
        reading = {name: values for name, values in parsed.items() if values is not None}
        if reading.keys() >= columns.keys() & _OWN:
            readings.append(reading)
            if separator == "," and not any("," in cell for name in reading for cell in columns[name]):
                break  # as her wrote it
    if not readings:
        cells = [cell for name in columns.keys() & _OWN for cell in columns[name]]
        odd = next((cell for cell in cells if all(_column([cell], mark) is None for mark in _NUMBER)), None)
        cause = f"{odd!r:.80} is not a number" if odd else "it mixes decimal points and decimal commas"
        raise InputError(f"{path} cannot be read: {cause}. Correct that, or restore the file that her wrote.")
    fullest = [reading for reading in readings if len(reading) == max(map(len, readings))]
    if fullest[0] != fullest[-1]:
        raise InputError(
            f"{path} is ambiguous: its points or commas may mark decimals or thousands. "
            "Save it without thousands separators."
        )
    return fullest[0]


def _column(cells: list[str], mark: str) -> list[float | None] | None:
    """None unless every cell is empty, or a number with this decimal mark."""
    if not all(map(_NUMBER[mark].fullmatch, cells)):
        return None
    plain = str.maketrans({mark: ".", "%": None} | dict.fromkeys(_GROUPING[mark]))
    try:
        values = [float(cell.translate(plain)) / (100 if "%" in cell else 1) if cell else math.nan for cell in cells]
    except ValueError:  # a sign or a mark alone
        return None
    return [None if math.isnan(value) else value for value in values]
