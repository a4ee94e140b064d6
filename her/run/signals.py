"""Turns a stop signal into a flag that the loop reads between cycles."""

import signal
import threading
import time
from types import FrameType
from typing import Any, Self

_IMPATIENCE = 2.0  # seconds; launchers may deliver one signal twice


class StopSignals:
    def __init__(self) -> None:
        self.received = 0
        self._when = 0.0
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
                self._before[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if not self.received:
            self.received, self._when = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._when > _IMPATIENCE:
            raise KeyboardInterrupt  # a second Ctrl-C stops even a task that hangs
