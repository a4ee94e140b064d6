"""What the rest of her may ask about a robot that it knows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from her.engine.stepping import BatchedEnv
from her.inputs.contacts import Contacts
from her.robots.marks import Mark


class Reflection(NamedTuple):
    """How a task's numbers change in its mirror image."""

    axis: int  # of the goals and the actions
    plane: float  # where the mirror stands on that axis
    positions: Sequence[int]  # the observation's columns that are positions on that axis
    negated: Sequence[int]  # its other columns that change sign
    swapped: Sequence[tuple[int, int]]  # and those that change places


class Robot:
    """Wraps a task's innermost environment. Calling it computes rewards in torch, on the learner's device."""

    reads_info = False
    hold = 1
    reflection: Reflection | None = None
    body_columns: Sequence[int] | None = None  # where the object's spin and its quaternion start in the observation
    undrawn_bodies: Sequence[str] = ()  # for the camera
    mesh_detail: float | None = None  # the camera draws no finer feature of a mesh than this
    viewed_from: tuple[float, float] | None = None  # the live view's azimuth and elevation, near `camera_view`
    varies: Sequence[str] = ()  # the physical quantities that its task takes as arguments

    def __init__(self, env: Any) -> None:
        self.env = env
        self.id: str = env.spec.id

    def __call__(self, achieved: Any, goal: Any, infos: list[str]) -> tuple[Any, None]:
        import torch  # evaluation needs this module, but not torch

        # The task computes in float64, and the two must agree at the threshold.
        return self.scores(torch, achieved.double(), goal.double())[0], None

    def scores(self, xp: Any, achieved: Any, goal: Any) -> tuple[Any, Any]:
        """Rewards and success [n] for goals [n, size]. `xp` is numpy or torch."""
        gap = distance(xp, achieved, goal)
        threshold = self.env.distance_threshold
        return (gap <= threshold) * 1.0 - 1.0 if self.env.reward_type == "sparse" else -gap, gap < threshold

    def is_plain(self, name: str, kwargs: dict[str, Any]) -> bool:
        """Whether this name and these arguments give the unmodified task, which `scores` and the simulator copy."""
        methods = self.env.compute_reward, self.env._is_success
        # No trial can rule a patch out, since it may act at only a few goals. functools.wraps copies `__module__`.
        unpatched = all(
            method.__module__.startswith("gymnasium_robotics.") and not hasattr(method, "__wrapped__")
            for method in methods
        )
        return unpatched and name.rpartition(":")[2] == self.id and not kwargs

    def simulator(self) -> BatchedEnv:
        """Takes the environment over, and steps many copies of it."""
        raise NotImplementedError

    def observation(self) -> dict[str, Any]:
        """What it sees now, before any wrapper has changed that."""
        return self.env._get_obs()

    def contacts(self) -> Contacts | None:
        """Its fingers and the object in them, if its observations say where those are."""
        return None

    def known_settings(self) -> dict[str, Any]:
        """Values for the hindsight learners, which override the probe's."""
        return {}

    def has_arrived(self, achieved: Any, goal: Any) -> Any:
        """[n], from NumPy arrays: whether its controller is about to hold it still at the goal."""
        return False

    def is_out_of_reach(self, achieved: Any) -> Any:
        """[n], likewise: whether it holds still since it cannot get to its object."""
        return [False] * len(achieved)

    def watch_conduct(self) -> None:
        """From now on its infos hold `conduct`, if it can measure that."""

    def description(self) -> dict[str, Any]:
        """What a saved policy must carry about it."""
        return {}

    def checksum(self) -> str | None:
        """A checksum of the files that describe the robot, if a user has written them."""
        return None

    def keep_in(self, file: Path) -> None:
        """Copies those files for a run."""

    def movable_joints(self) -> list[int]:
        """The free joints of its objects."""
        model = self.env.model
        return [one for one in range(model.njnt) if model.joint(one).name.startswith("object")]

    def marks(self) -> list[Mark]:
        """What a picture should show now, besides the model. An episode's marks keep their names and their order."""
        return []

    def move_goal(self, name: str, position: Sequence[float], orientation: Sequence[float]) -> None:
        """Moves the goal for which the mark of this name has a handle."""
        raise NotImplementedError

    def at_goal(self) -> bool | None:
        """Whether things meet the goal as they stand now, if it can tell without a step."""
        return None

    def readings(self) -> list[int]:
        """The observation's columns that the robot senses of itself."""
        raise NotImplementedError

    def camera_view(self) -> dict[str, Any]:
        raise NotImplementedError

    def update_poses(self) -> None:
        """Before a picture, if stepping leaves the bodies' poses behind the joints."""

    def film_arguments(self, size: int | None) -> dict[str, Any]:
        """For making the task that a video shows. Drawing at the wanted size is faster than shrinking."""
        return {"width": size, "height": size} if size else {}


def distance(xp: Any, first: Any, second: Any) -> Any:
    offset = first - second
    return xp.sqrt((offset * offset).sum(1))
