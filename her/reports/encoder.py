"""Streams frames through ffmpeg into an MP4 or a GIF, whole or not at all."""

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import numpy as np

from her.errors import InputError
from her.formats import limits, storage

_FASTEST_GIF = 25  # frames a second; viewers slow faster ones down


@contextlib.contextmanager
def encoder(out: Path, fps: float, size: int | None) -> Iterator[Callable[[Any], None]]:
    """Gives a function that takes each frame."""
    is_gif = out.suffix.lower() == ".gif"
    scale = f"scale={size or 'iw'}:-1"
    with storage.drafted(out) as draft, tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        draft.touch()  # an unwritable place shows before the episodes are played
        # A GIF's palette needs every frame, so they wait in a lossless file, not in memory.
        first = Path(folder, "frames.mkv" if is_gif else "video.mp4")
        options = ["-vf", f"fps={min(fps, _FASTEST_GIF)},{scale}", "-c:v", "ffv1", "-pix_fmt", "bgr0"]
        if not is_gif:  # H.264 needs even sides
            options = ["-vf", f"{scale},pad=ceil(iw/2)*2:ceil(ih/2)*2", "-c:v", "libx264", "-pix_fmt", "yuv420p"]
        pipes: list[Any] = []

        def write(frame: Any) -> None:
            if np.ndim(frame) != 3 or np.shape(frame)[2] < 3:
                raise InputError("The task's render must return an RGB array [height, width, 3].")
            height, width = np.shape(frame)[:2]
            if (size or width) * max(1, height / width) > 2 * limits.VIDEO_WIDTH:
                raise InputError(f"A side of the video would pass {2 * limits.VIDEO_WIDTH} pixels. Lower --size.")
            if not pipes:
                raw = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", str(fps), "-i", "-"]
                pipes.extend([stack.enter_context(_ffmpeg(*raw, *options, first)), (height, width)])
            if pipes[1] != (height, width):
                raise InputError("The task's render must return frames of one size.")
            try:
                pipes[0].write(np.ascontiguousarray(np.asarray(frame)[..., :3], np.uint8).data)
            except BrokenPipeError:  # this runs inside the task's step, so the task would be blamed
                stack.close()  # raises with ffmpeg's message
                raise

        yield write
        stack.close()
        shutil.copyfile(_as_gif(first) if is_gif else first, draft)


def _as_gif(frames: Path) -> Path:
    palette = frames.with_name("palette.png")
    gif = frames.with_name("video.gif")
    with _ffmpeg("-i", frames, "-vf", "palettegen=128", "-update", "1", palette):
        pass
    with _ffmpeg("-i", frames, "-i", palette, "-lavfi", "paletteuse=dither=none:diff_mode=rectangle", gif):
        pass
    return gif


@contextlib.contextmanager
def _ffmpeg(*arguments: object) -> Iterator[Any]:
    """Gives its standard input. On a full disk it may end with status 0, so any complaint counts as failure."""
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-xerror", "-loglevel", "error", *map(str, arguments)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    try:
        yield process.stdin
    finally:
        complaint = process.communicate()[1].decode(errors="replace").strip()
    if process.returncode or complaint:
        raise OSError(f"ffmpeg failed with status {process.returncode}: {complaint[:300]}")
