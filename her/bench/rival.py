"""DDPG+HER from Stable-Baselines3, and from its JAX version SBX, set up to do the `paper` preset's work."""

import importlib.util
from typing import Any, NamedTuple

from her.envs.lookup import make_env

CYCLE_STEPS, CYCLE_UPDATES = 100, 40  # for each rank that it stands for


class Rival(NamedTuple):
    module: str
    package: str


RIVALS = {
    "sb3": Rival("stable_baselines3", "stable-baselines3"),
    "sbx": Rival("sbx", "sbx-rl"),
}


def installed() -> list[str]:
    return [name for name, rival in RIVALS.items() if importlib.util.find_spec(rival.module)]


def model(name: str, ranks: int) -> Any:
    """One process that collects and samples as much as `ranks` ranks, past its first cycle."""
    import numpy as np
    from stable_baselines3 import HerReplayBuffer
    from stable_baselines3.common.noise import NormalActionNoise

    library = importlib.import_module(RIVALS[name].module)
    agent = library.DDPG(
        library.TD3.policy_aliases["MultiInputPolicy"],  # SBX's DDPG takes this policy, but lacks its name
        make_env("FetchPush-v4"),
        replay_buffer_class=HerReplayBuffer,
        replay_buffer_kwargs={"n_sampled_goal": 4, "goal_selection_strategy": "future"},
        policy_kwargs={"net_arch": [256, 256, 256]},
        action_noise=NormalActionNoise(np.zeros(4), np.full(4, 0.2)),
        batch_size=256 * ranks,
        train_freq=CYCLE_STEPS * ranks,
        gradient_steps=CYCLE_UPDATES,
        learning_starts=0,
        learning_rate=1e-3,
        gamma=0.98,
        tau=0.05,
        seed=0,
        device="cpu",
    )
    return agent.learn(CYCLE_STEPS * ranks)
