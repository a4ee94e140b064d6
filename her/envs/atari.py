"""Atari games, prepared as in Mnih et al. 2015 by Gymnasium's own wrapper."""

from typing import Any

import gymnasium as gym

from her.errors import InputError

_LONGEST_GAME = 27_000  # steps of four frames: the emulator's own limit of half an hour


def register_if_named(env_id: str) -> None:
    if not (env_id.startswith("ALE/") or "NoFrameskip" in env_id):
        return
    try:
        import ale_py
        import cv2  # noqa: F401
    except ImportError as error:
        raise InputError("Atari needs the emulator: run `pip install '.[atari]'` in the checkout.") from error
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # a banner for every copy


def is_game(env_id: str, kwargs: dict[str, Any]) -> bool:
    return str(gym.spec(env_id).entry_point).startswith("ale_py") and kwargs.get("obs_type") != "ram"


def make_game(env_id: str, frameskip: int = 4, max_episode_steps: int = _LONGEST_GAME, **kwargs: Any) -> gym.Env:
    """Grey 84 by 84 frames. The policy stacks them, so that replay can store each once."""
    game = gym.wrappers.AtariPreprocessing(gym.make(env_id, frameskip=1, **kwargs), frame_skip=frameskip)
    return gym.wrappers.TimeLimit(game, max_episode_steps)
