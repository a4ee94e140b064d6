"""Plays a policy's episodes into a window or a video file."""

import base64
import contextlib
import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from her.engine.comm import Communicator
from her.engine.seeding import Purpose, episode_seeds
from her.envs.batch import Watched
from her.envs.rendering import select_backend
from her.envs.rollout import play_policy
from her.envs.task import Task
from her.errors import InputError
from her.evaluation.success import EPISODES, SEED
from her.evaluation.trained import open_trained
from her.formats import limits
from her.policies.pacing import Pace
from her.policies.policy import Policy
from her.reports import route_map
from her.reports.encoder import encoder
from her.settings.fields import Spec

SIZE = Spec("size", int, (), True, "the video's width in pixels", low=16, high=limits.VIDEO_WIDTH)

_SEARCHED_EPISODES = 200  # for failures, at least


@dataclass(frozen=True)
class Video:
    """A notebook shows it."""

    path: Path | None
    success: list[float]  # each episode's final flag: 1, 0, or NaN if the task has none
    content: bytes = field(default=b"", repr=False)  # if it has no file

    def _repr_html_(self) -> str:
        if not self.success:
            return "<p>No episode failed.</p>"
        data = base64.b64encode(self.path.read_bytes() if self.path else self.content).decode()
        if self.path and self.path.suffix.lower() == ".gif":
            return f'<img src="data:image/gif;base64,{data}">'
        return f'<video controls autoplay loop muted src="data:video/mp4;base64,{data}"></video>'


def render(
    policy: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    env: Any = None,
    episodes: int = 3,
    seed: int = 0,
    size: int | None = None,
    failures: bool = False,
    env_kwargs: dict[str, Any] | None = None,
    wrapper: Any = None,
    actor: Any = None,
) -> Video:
    """Films the first episodes that `her.evaluate` plays with this seed, or its first failures."""
    task = {"env": env, "kwargs": env_kwargs, "wrapper": wrapper, "actor": actor}
    if out is not None:
        path = Path(out).expanduser()
        flags = show(policy, path, episodes, seed, size, failures, **task)
        return Video(path if flags else None, flags)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "video.mp4")
        flags = show(policy, path, episodes, seed, size, failures, **task)
        return Video(None, flags, path.read_bytes() if flags else b"")


def show(
    source: Any, out: Path | None, episodes: Any, seed: Any, size: Any, failures: bool, **named: Any
) -> list[float]:
    """Into a file, or without one into a window. Returns the episodes' final success flags."""
    if out and out.suffix.lower() not in (".mp4", ".gif"):
        raise InputError(f"--out must end in .mp4 or .gif, not {out.name}.")
    episodes = EPISODES.parse(episodes)
    seed = SEED.parse(seed)
    size = SIZE.parse(size)
    missing = select_backend(window=out is None)
    policy, task = open_trained(source, ranks=Communicator(), **named)
    with contextlib.closing(task):
        uses_mujoco = any(hasattr(task.innermost, name) for name in ("model", "single_agent_env"))
        if missing and (out is None or uses_mujoco):  # other tasks need no OpenGL
            raise missing
        if out and episodes * task.horizon > limits.VIDEO_FRAMES:
            raise InputError(
                f"That may be more than a video's limit of {limits.VIDEO_FRAMES:,} frames. Lower --episodes."
            )
        _require_drawable(task, "rgb_array" if out else "human")
        seeds = (
            _failing_seeds(policy, task, episodes, seed)
            if failures
            else episode_seeds(episodes, seed, Purpose.EVALUATION)
        )
        return _film(policy, task, seeds, out, size) if seeds else []


def _require_drawable(task: Task, mode: str) -> None:
    modes = task.env.metadata.get("render_modes", ())
    if "rgb_array" not in modes and mode not in modes:
        raise InputError(f"{task.name} cannot be drawn: add {mode!r} to its render_modes, and a render method.")
    if mode not in modes:
        raise InputError(f"{task.name} opens no window of its own. Save a video with --out FILE.mp4 or FILE.gif.")


def _failing_seeds(policy: Policy, task: Task, wanted: int, seed: int) -> list[int]:
    seeds = episode_seeds(max(_SEARCHED_EPISODES, 10 * wanted), seed, Purpose.EVALUATION)
    failing = []
    for episode in play_policy(policy, task.envs, seeds, task.horizon):
        if not ((episode.success == 0) | (episode.success == 1)).any():
            raise InputError(f"--failures needs a success flag, and {task.name} reports none. Leave it out.")
        failing += [episode.seed] * (episode.success[-1] != 1).item()
        if len(failing) == wanted:
            break
    return failing


def _film(policy: Policy, task: Task, seeds: Sequence[int], out: Path | None, size: int | None) -> list[float]:
    fps = task.env.metadata.get("render_fps", 25)
    view = task.robot.film_arguments(size) if task.robot and task.source.is_named else {}
    with contextlib.ExitStack() as stack:
        write = stack.enter_context(encoder(out, fps, size)) if out else None
        pace = Pace(1 / fps, time.monotonic, time.sleep)
        on_frame = (lambda observation: write(_frame(policy, task, observation))) if write else (lambda _: next(pace))
        task.reopen_for_rendering("rgb_array" if out else "human", view)
        envs = task.one_instance(Watched(task.env, on_frame))
        return [float(episode.success[-1]) for episode in play_policy(policy, envs, seeds, task.horizon)]


def _frame(policy: Policy, task: Task, observation: Any) -> Any:
    frame = task.env.render()
    if not ((planner := route_map.planner_of(policy)) and np.ndim(frame) == 3):
        return frame
    parts = task.observation_spec.parts(observation)
    return route_map.beside(frame, planner, np.ravel(parts["achieved_goal"]), np.ravel(parts["desired_goal"]))
