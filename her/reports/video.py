"""Plays a policy's episodes into a window or a video file."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from her import storage
from her.envs.batch import StockEnvs
from her.envs.rollout import play_policy
from her.envs.task import Task
from her.errors import InputError
from her.policies.policy import Policy

# The stock camera leaves the block a few pixels wide.
_CLOSE_UP = {"distance": 1.3, "azimuth": 150.0, "elevation": -22.0, "lookat": np.array([1.3, 0.75, 0.58])}
_FASTEST_GIF = 25  # frames a second; viewers slow faster ones down


class _Filmed(gym.Wrapper):
    """Hands a frame to `show` after every reset and step."""

    def __init__(self, env: gym.Env, show: Any) -> None:
        super().__init__(env)
        self._show = show

    def reset(self, **options: Any) -> Any:
        result = self.env.reset(**options)
        self._show(self.env)
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._show(self.env)
        return result


def render(policy: Policy, task: Task, seeds: Sequence[int], out: Path | None, size: int | None) -> list[float]:
    """Returns the episodes' final success flags."""
    mode = "rgb_array" if out else "human"
    if mode not in task.env.metadata.get("render_modes", ()):
        if "rgb_array" not in task.env.metadata.get("render_modes", ()):
            raise InputError(f"{task.name} cannot be drawn: add {mode!r} to its render_modes, and a render method.")
        raise InputError(f"{task.name} opens no window of its own. Save a video with --out FILE.mp4 or FILE.gif.")
    fps = task.env.metadata.get("render_fps", 25)
    robot = (task.robot_id or "") if task.is_named else ""  # a factory may not take these arguments
    # Drawn at the wanted size where the task allows it, which is faster than shrinking.
    view: dict[str, Any] = {"width": size, "height": size} if size and robot else {}
    if robot.startswith(("FetchReach", "FetchPush", "FetchPickAndPlace")):
        view["default_camera_config"] = _CLOSE_UP
    with _recorder(out, fps, size) if out else contextlib.nullcontext(_pacer(fps)) as show:
        envs = StockEnvs(lambda: _Filmed(task.make(render_mode=mode, **view), show), 1)
        with contextlib.closing(envs):  # an OSMesa context left open raises at exit
            return [episode.success[-1] for episode in play_policy(policy, envs, seeds, task.horizon)]


def _pacer(fps: float) -> Any:
    last = [0.0]

    def wait(env: gym.Env) -> None:
        time.sleep(max(last[0] + 1 / fps - time.monotonic(), 0))
        last[0] = time.monotonic()

    return wait


@contextlib.contextmanager
def _recorder(out: Path, fps: float, size: int | None) -> Iterator[Any]:
    """Streams frames to ffmpeg. An existing file is replaced only by a finished video."""
    import imageio_ffmpeg

    draft = out.with_name(f".{out.stem}.tmp{out.suffix}")
    scale = f"scale={size or 'iw'}:-1"
    if out.suffix.lower() == ".gif":
        palette = "split[a][b];[a]palettegen=128[p];[b][p]paletteuse=dither=none:diff_mode=rectangle"
        filters, codec, pixels = f"fps={min(fps, _FASTEST_GIF)},{scale},{palette}", "gif", "pal8"
    else:  # H.264 needs even sides
        filters, codec, pixels = f"{scale},pad=ceil(iw/2)*2:ceil(ih/2)*2", "libx264", "yuv420p"
    writers: list[Any] = []

    def write(env: gym.Env) -> None:
        frame: Any = env.render()
        if np.ndim(frame) != 3 or np.shape(frame)[2] < 3:
            raise InputError("The task's render must return an RGB array [height, width, 3].")
        if not writers:
            options = {
                "codec": codec,
                "pix_fmt_out": pixels,
                "output_params": ["-vf", filters],
                "quality": None,
                "ffmpeg_log_level": "error",
            }
            sides = frame.shape[1], frame.shape[0]
            writers.append(imageio_ffmpeg.write_frames(draft.absolute(), sides, fps=fps, macro_block_size=1, **options))
            writers[0].send(None)
        writers[0].send(np.ascontiguousarray(frame[..., :3], np.uint8))

    with storage.writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        try:
            yield write
            writers[0].close()
            draft.replace(out)
        finally:
            for writer in writers:
                writer.close()
            draft.unlink(missing_ok=True)
