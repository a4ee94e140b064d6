"""metrics.csv and the TensorBoard events: one row for each evaluation."""

import csv
import io
import time
from pathlib import Path

from her import storage
from her.errors import InputError

FILE_NAME = "metrics.csv"
FORMAT_VERSION = 1

Row = dict[str, float | None]


class MetricsLog:
    """Starts from a checkpoint's rows, which drops those that a resume is about to repeat."""

    def __init__(self, folder: Path, rows: list[Row]) -> None:
        self._csv = folder / FILE_NAME
        for stale in folder.glob("events.out.tfevents.*.her"):
            stale.unlink()
        # A new name, because a running TensorBoard does not reread a file that has shrunk.
        self._events = folder / f"events.out.tfevents.{time.time_ns()}.her"
        self._write_csv(rows)
        self._append_events(rows, first=True)

    def record(self, rows: list[Row]) -> None:
        """Takes all rows, of which the last is new."""
        self._write_csv(rows)
        self._append_events(rows[-1:])

    def _write_csv(self, rows: list[Row]) -> None:
        # Replaced whole, never appended to: a kill or a full disk cannot tear a row.
        names = dict.fromkeys(name for row in rows for name in row)
        names = names or dict.fromkeys(["steps", "updates", "seconds", "success_rate", "mean_return"])
        text = io.StringIO()
        writer = csv.DictWriter(text, [*names, "format_version"], lineterminator="\n")
        writer.writeheader()
        writer.writerows(row | {"format_version": FORMAT_VERSION} for row in rows)
        storage.write_atomically(self._csv, text.getvalue().encode())

    def _append_events(self, rows: list[Row], first: bool = False) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        events = [Event(wall_time=time.time(), file_version="brain.Event:2")] if first else []
        for row in rows:
            events.append(Event(wall_time=time.time(), step=int(row["steps"] or 0)))
            for name, value in row.items():
                if value is not None and name != "steps":
                    events[-1].summary.value.add(tag=name, simple_value=value)
        with storage.writing(self._events), self._events.open("ab") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())


def read_metrics(folder: Path) -> list[Row]:
    path = folder / FILE_NAME
    try:
        table = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
        for row in table:
            storage.check_version(path, row.pop("format_version"), FORMAT_VERSION)
        return [{name: float(text) if text else None for name, text in row.items()} for row in table]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Name a run folder.") from error
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a metrics file that `her train` wrote ({error!r}).") from error
