"""Writes metrics.csv and the TensorBoard events: one row for each evaluation."""

import csv
import io
from pathlib import Path

from her.formats import storage

FILE_NAME = "metrics.csv"
FORMAT_VERSION = 1

Row = dict[str, float | None]


class MetricsLog:
    """Starts from a checkpoint's rows, which drops those that a resume is about to repeat."""

    def __init__(self, folder: Path, rows: list[Row]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._csv = folder / FILE_NAME
        self._write_csv(rows)
        with storage.writing(folder):
            # The events go to a new file, since a running TensorBoard would not reread one that has shrunk.
            for stale in folder.glob("events.out.tfevents.*.her"):
                stale.unlink()
            self._events = SummaryWriter(str(folder.absolute()), filename_suffix=".her")
        self._add_events(rows)

    def record(self, rows: list[Row]) -> None:
        """Takes all rows, of which the last is new."""
        self._write_csv(rows)
        self._add_events(rows[-1:])

    def close(self) -> None:
        with storage.writing(self._csv.parent):
            self._events.close()

    def _write_csv(self, rows: list[Row]) -> None:
        # Replaced whole, never appended to: a kill or a full disk cannot tear a row.
        names = dict.fromkeys(name for row in rows for name in row)
        names = names or dict.fromkeys(["steps", "updates", "seconds", "success_rate", "mean_return"])
        text = io.StringIO()
        writer = csv.DictWriter(text, [*names, "format_version"], lineterminator="\n")
        writer.writeheader()
        writer.writerows(row | {"format_version": FORMAT_VERSION} for row in rows)
        storage.write_atomically(self._csv, text.getvalue().encode())

    def _add_events(self, rows: list[Row]) -> None:
        with storage.writing(self._csv.parent):
            for row in rows:
                for name, value in row.items():
                    if value is not None and name != "steps":
                        self._events.add_scalar(name, value, int(row["steps"] or 0))
            self._events.flush()
