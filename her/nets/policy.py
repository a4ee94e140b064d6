"""The policy that acts: NumPy only, so it loads without torch, MuJoCo or MPI."""

import dataclasses
import os
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from her import storage
from her.errors import InputError
from her.nets.inputs import GoalInput, InputRecipe

FILE_NAME = "policy.safetensors"
FORMAT_VERSION = 1
LOG_STD_RANGE = (-5.0, 1.0)
_KIND = "goal-actor"


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    shapes: dict[str, tuple[int, ...]]  # of observation, achieved_goal and desired_goal
    recipe: InputRecipe
    mean: np.ndarray
    std: np.ndarray
    # Weights [inputs, outputs] and biases. Inputs past the features and outputs past the actions serve
    # exploration only: `act` leaves the former 0 and ignores the latter.
    layers: list[tuple[np.ndarray, np.ndarray]]
    low: np.ndarray
    high: np.ndarray
    # Where it came from: task id and keyword arguments, package versions, steps and score.
    origin: dict[str, Any] = field(default_factory=dict)

    def act(self, observation: Mapping[str, Any]) -> np.ndarray:
        """The action, in the task's units, for one Gymnasium observation or a batch of them."""
        arrays, batch = self._checked(observation)
        raw, _ = self.outputs(self.inputs(arrays))
        return self.to_task_units(np.tanh(raw)).reshape(batch + self.low.shape)

    def inputs(self, observations: Mapping[str, np.ndarray]) -> np.ndarray:
        """Normalised network inputs [n, width]."""
        observation, achieved, goal = (
            observations[key].astype(np.float32).reshape(-1, int(np.prod(shape))) for key, shape in self.shapes.items()
        )
        features = self.recipe.features(np, observation, achieved, goal)
        return self.recipe.normalise_(np, features, self.mean, self.std)

    def outputs(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Actions before tanh, and their log standard deviations, of which a deterministic actor has none."""
        (weight, bias), *later = self.layers
        x = inputs @ weight[: inputs.shape[1]] + bias
        for weight, bias in later:
            x = np.maximum(x, 0) @ weight + bias
        return x[:, : self.low.size], x[:, self.low.size :].clip(*LOG_STD_RANGE)

    def to_task_units(self, unit_actions: np.ndarray) -> np.ndarray:
        low, high = self.low, self.high
        actions = (high + low) / 2 + unit_actions.reshape(-1, *low.shape) * ((high - low) / 2)
        return actions.astype(low.dtype).clip(low, high)  # rounding must not leave the box

    def save(self, path: Path) -> None:
        state: storage.State = {"kind": _KIND, "shapes": self.shapes, "recipe": dataclasses.asdict(self.recipe)}
        state |= {"origin": self.origin, "layers": len(self.layers), "mean": self.mean, "std": self.std}
        state |= {"action_low": self.low, "action_high": self.high}
        for index, (weight, bias) in enumerate(self.layers):
            state |= {f"weight.{index}": weight, f"bias.{index}": bias}
        storage.write_state(path, "policy", FORMAT_VERSION, state)

    def _checked(self, observation: Mapping[str, Any]) -> tuple[dict[str, np.ndarray], tuple[int, ...]]:
        if not isinstance(observation, Mapping) or not self.shapes.keys() <= observation.keys():
            raise InputError(f"act takes a dict with the keys {', '.join(self.shapes)}, as the task returns it.")
        arrays = {key: np.asarray(observation[key]) for key in self.shapes}
        first = arrays["observation"]
        batch = first.shape[: max(first.ndim - len(self.shapes["observation"]), 0)]
        for key, shape in self.shapes.items():
            if arrays[key].shape != batch + shape:
                raise InputError(
                    f"This policy takes {key} with shape {batch + shape}, not {arrays[key].shape}. "
                    f"It was trained on {self.origin.get('env', 'another task')}."
                )
            if not np.isfinite(arrays[key]).all():
                raise InputError(f"The {key} holds NaN or infinity, so there is no action for it.")
        return arrays, batch


def policy_file(path: str | os.PathLike[str]) -> Path:
    path = Path(path).expanduser()
    return path / FILE_NAME if path.is_dir() else path


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Loads a policy file, a run folder's best policy, or a checkpoint folder's latest one."""
    file = policy_file(path)
    state = storage.read_state(file, "policy", FORMAT_VERSION)
    try:
        if state["kind"] != _KIND or state["recipe"]["goal_input"] not in typing.get_args(GoalInput):
            raise InputError(f"{file} holds a kind of policy from a newer release of her: upgrade her.")
        policy = Policy(
            shapes={key: tuple(shape) for key, shape in state["shapes"].items()},
            recipe=InputRecipe(**state["recipe"]),
            mean=state["mean"],
            std=state["std"],
            layers=[(state[f"weight.{index}"], state[f"bias.{index}"]) for index in range(state["layers"])],
            low=state["action_low"],
            high=state["action_high"],
            origin=dict(state["origin"]),
        )
        policy.act({key: np.zeros(shape) for key, shape in policy.shapes.items()})
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{file} is damaged: its parts don't fit together ({error!r}). Copy it again.") from error
    return policy
