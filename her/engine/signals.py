"""Turns a stop signal into a flag that the loop reads between cycles, and watches for hangs meanwhile."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, ClassVar, Self

import psutil

from her.engine.comm import Communicator
from her.engine.task_calls import Calls
from her.errors import Interrupted

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
_IMPATIENCE = 2.0  # seconds; launchers may deliver one signal twice
_STUCK_SECONDS = 20.0  # one call to the task may take this long before the user is told
_GRACE_SECONDS = 5.0  # a stuck call gets this much longer after a stop signal
_POLL_SECONDS = 0.5


@contextlib.contextmanager
def stops_calling(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Hands the stop signals to `handler` during the block. Only the main thread can take signals."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in _STOPS:
                stack.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
        yield


def interrupt(number: int, frame: FrameType | None) -> None:
    """Turns a stop signal into an error, so that a block can clear up what it has half written."""
    raise Interrupted(f"Stopped by {signal.Signals(number).name}.", number)


def kill_with_children(process: subprocess.Popen[Any]) -> list[psutil.Process]:
    """Returns the children, which may take a moment to end."""
    children = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    for child in children:
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()
    process.kill()
    process.wait()
    return children


class StopSignals:
    wanted: ClassVar[bool] = False  # whether the run that is under way has been told to stop

    def __init__(self, world: Communicator) -> None:
        self.received = 0
        self.rank_timeout: float | None = None
        self._world = world
        self._when = 0.0
        self._undo = contextlib.ExitStack()
        self._thread_id = threading.get_ident()
        self._done = False
        # Python runs a handler only between its own instructions. This socket gets the signal even during C code.
        self._heard, self._wakeup = socket.socketpair()
        self._watchdog = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        Calls.longest = 0.0
        StopSignals.wanted = False
        self._undo.enter_context(stops_calling(self._handle))
        if threading.current_thread() is threading.main_thread():
            self._wakeup.setblocking(False)
            self._undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(self._wakeup.fileno()))
        self._watchdog.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()
        self._done = True
        self._wakeup.send(b"\0")
        self._watchdog.join()
        self._heard.close()
        self._wakeup.close()

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if not self.received:
            self.received = number
            StopSignals.wanted = True
            self._when = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._when > _IMPATIENCE:
            raise KeyboardInterrupt  # a second Ctrl-C stops at once

    def _watch(self) -> None:
        self._heard.settimeout(_POLL_SECONDS)
        stop = 0
        told = None
        while not self._done:
            with contextlib.suppress(TimeoutError):
                stop = next((number for number in self._heard.recv(64) if number in _STOPS), stop)
            now = time.monotonic()
            calling = Calls.since
            waiting = self._world.waiting_since
            # The limits grow with the longest call that has returned, so that a slow task is not taken for stuck.
            if calling and stop and now - calling > max(_GRACE_SECONDS, 3 * Calls.longest):
                ending = f"Stopped by {signal.Signals(stop).name}. The last checkpoint is whole, and --resume takes it."
                print(f"{self._stuck(now - calling)}{ending}", file=sys.stderr, flush=True)
                os._exit(128 + stop)  # the main thread cannot be reached, and checkpoints are swapped in whole
            if calling and calling != told and now - calling > max(_STUCK_SECONDS, 3 * Calls.longest):
                told = calling
                print(f"warning: {self._stuck(now - calling)}", end="", file=sys.stderr, flush=True)
            spans_hosts = self._world.local_size < self._world.size
            if waiting and spans_hosts and self.rank_timeout and now - waiting > self.rank_timeout:
                print(
                    f"her: error: rank {self._world.rank} has had no answer from the other hosts for "
                    f"{now - waiting:.0f} s. Check the network, then --resume from the last checkpoint. "
                    "If a rank is merely slow, raise --rank-timeout.",
                    file=sys.stderr,
                    flush=True,
                )
                self._world.abort(1)  # after a plain exit, the launcher would wait for the lost hosts

    def _stuck(self, seconds: float) -> str:
        frame = sys._current_frames()[self._thread_id]
        where = "".join(traceback.format_stack(frame, limit=6))
        return f"rank {self._world.rank} has been stuck in the task for {seconds:.0f} s, at:\n{where}"
