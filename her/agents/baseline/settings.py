"""Settings that several of these algorithms have."""

from dataclasses import dataclass
from typing import Any

from her.settings.fields import setting, with_default


@dataclass(frozen=True)
class NetworkSettings:
    gamma: float = setting(0.99, "discount", low=0, high=1)
    hidden_size: int = setting(64, "units in each hidden layer", low=1, high=8192)
    hidden_layers: int = setting(2, "hidden layers of each network", low=1, high=20)
    learning_rate: float = setting(1e-3, "Adam's step size", above=0)
    max_grad_norm: float | None = setting(10.0, "clip of each network's gradient norm", above=0, unset="off")
    cycle_steps: int = setting(200, "a rank plays whole episodes of at least this many steps, then learns", low=1)

    @property
    def hidden(self) -> list[int]:
        return [self.hidden_size] * self.hidden_layers

    def idle(self) -> dict[str, str]:
        """The settings that cannot act beside the others, each with the reason."""
        return {}


def init_from_setting() -> Any:
    return setting(None, "a trained policy to start from", unset="off")


def demos_setting() -> Any:
    return setting(None, "a Minari dataset to put in replay at the start, by id or folder", unset="off")


@dataclass(frozen=True)
class ReplaySettings(NetworkSettings):
    hidden_size: int = with_default(NetworkSettings, "hidden_size", 128)
    batch_size: int = setting(128, "samples an update, on each rank", low=1, high=100_000)
    replay_size: int = setting(200_000, "steps that each rank keeps", low=1, high=1_000_000_000)
    warm_up: int = setting(1000, "steps of random actions before the first update", low=0)
    update_every: int = setting(2, "steps that a rank plays for each update", low=1)
    target_every: int = setting(1, "updates between moves of the targets", low=1)
    polyak: float = setting(0.99, "share of the targets that a move keeps; 0 is a hard copy", low=0, high=1)


@dataclass(frozen=True)
class EpsilonSettings(ReplaySettings):
    epsilon_start: float = setting(1.0, "first share of random actions", low=0, high=1)
    epsilon_end: float = setting(0.05, "last share of random actions", low=0, high=1)
    epsilon_steps: int = setting(10_000, "steps from the first share to the last", low=1)
