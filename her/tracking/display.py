"""Shows a run's progress on standard error: a bar on a terminal, plain lines in a log."""

import datetime
import sys
import time

from her.tracking.metrics import Row


class Display:
    def __init__(self, style: str, steps: int, total: int, unit: str = "steps") -> None:
        self._unit = unit
        self._total = total
        self._first_steps = steps
        self._start = time.monotonic()
        self._score = "success -"
        self._bar = None
        if style == "bar" or (style == "auto" and sys.stderr.isatty()):
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(bar_width=16),
                progress.TextColumn("{task.description}"),
                console=console.Console(stderr=True, force_terminal=True, force_interactive=True),
                auto_refresh=False,
                redirect_stdout=False,
            )
            self._row = self._bar.add_task(self._describe(steps), total=total, completed=steps)
            self._bar.start()
            self._bar.console.show_cursor(True)  # a killed job could not bring it back

    def advance(self, steps: int) -> None:
        if self._bar:
            self._bar.update(self._row, completed=steps, description=self._describe(steps), refresh=True)

    def evaluated(self, row: Row) -> None:
        rate = row["success_rate"]
        steps = int(row["steps"] or 0)
        if row["mean_return"] is not None:
            self._score = f"return {row['mean_return']:.4g}" if rate is None else f"success {rate:.2f}"
        self.advance(steps)
        if not self._bar:
            print(self._describe(steps), file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    def _describe(self, steps: int) -> str:
        speed = (steps - self._first_steps) / max(time.monotonic() - self._start, 1e-9)
        left = datetime.timedelta(seconds=round(max(self._total - steps, 0) / speed)) if speed else "-"
        return f"{steps:,}/{self._total:,} {self._unit}  {self._score}  {speed:,.0f} {self._unit}/s  {left} left"
