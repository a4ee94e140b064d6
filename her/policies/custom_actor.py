"""A user's actor inside a policy: its name and weights. Unlike any other policy it needs torch and the user's code."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from her.errors import InputError
from her.formats.storage import State
from her.user_code import plugins

_PREFIX = "actor."


class Sizes(NamedTuple):
    """What a user's network is built from."""

    inputs: int
    actions: int
    state_size: int  # the inputs begin with this many from the observation; the others describe the goal
    hidden: tuple[int, ...]  # the widths that hidden_size and hidden_layers ask for
    outputs: int = 1  # that this network must give

    @property
    def state(self) -> slice:
        return slice(0, self.state_size)

    @property
    def goal(self) -> slice:
        return slice(self.state_size, self.inputs)


@dataclass(frozen=True, eq=False)
class CustomActor:
    name: str
    kwargs: dict[str, Any]
    sizes: Sizes
    weights: dict[str, np.ndarray]  # the module's state_dict

    def __call__(self, inputs: Any) -> Any:
        """Inputs that are left out, which only exploration uses, are 0."""
        import torch

        traced = not isinstance(inputs, np.ndarray)
        rows = inputs if traced else torch.tensor(inputs, dtype=torch.float32)
        with torch.no_grad():
            outputs = self.module(torch.nn.functional.pad(rows, (0, self.sizes.inputs - rows.shape[1])))
        return outputs if traced else outputs.numpy()

    @functools.cached_property
    def module(self) -> Any:
        import torch

        with torch.random.fork_rng([]):  # its first weights are overwritten, and must not use up the caller's numbers
            module = plugins.load(self.name, "actor")(self.sizes, **self.kwargs)
        self.load_into(module)
        return module.eval()

    def load_into(self, module: Any) -> None:
        import torch

        try:
            module.load_state_dict({name: torch.from_numpy(array) for name, array in self.weights.items()})
        except RuntimeError as error:
            raise InputError(
                f"The saved weights do not fit the actor {self.name} as it is now. Restore its code and settings. "
                f"In detail: {error}"
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        # Other ranks build the module themselves: a class from a script may not be picklable.
        return type(self), tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    def state(self) -> State:
        described = {"name": self.name, "kwargs": self.kwargs, "sizes": self.sizes._asdict()}
        return {"actor": described} | {_PREFIX + name: array for name, array in self.weights.items()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        name, kwargs, sizes = (state["actor"][key] for key in ("name", "kwargs", "sizes"))
        weights = {key.removeprefix(_PREFIX): array for key, array in state.items() if key.startswith(_PREFIX)}
        return cls(name, kwargs, Sizes(**sizes | {"hidden": tuple(sizes["hidden"])}), weights)
