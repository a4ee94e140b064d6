"""The inputs that describe the robot and its objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from her.arrays import float32
from her.goals.point import Reading, from_effector
from her.goals.rotations import Symmetry, attitude, matrices
from her.inputs.input import Input, magnified, offset_units


@dataclass(frozen=True)
class Observation(Input, stored_as="observation"):
    reads = ("observation",)
    size: int

    @property
    def units(self) -> list[str]:
        return ["observation"] * self.size

    def compute(self, xp: Any, reading: Reading) -> Any:
        return reading.observation


@dataclass(frozen=True)
class SymmetricObservation(Observation, stored_as="symmetric-observation"):
    """Orientations in which the object behaves alike look alike: nine such numbers replace its quaternion."""

    symmetry: Symmetry
    spin: int  # the columns where the object's spin and its quaternion start
    quaternion: int

    @property
    def units(self) -> list[str]:
        return ["observation"] * (self.size + 9 - 4)

    def compute(self, xp: Any, reading: Reading) -> Any:
        observation, spin, quaternion = reading.observation, self.spin, self.quaternion
        axes = matrices(observation[:, quaternion : quaternion + 4])
        world_spin = (axes * observation[:, None, spin : spin + 3]).sum(2)  # MuJoCo gives it in the body's frame
        between, after = observation[:, spin + 3 : quaternion], observation[:, quaternion + 4 :]
        return [observation[:, :spin], world_spin, between, after, attitude(axes, self.symmetry)]


@dataclass(frozen=True)
class EffectorOffset(Input, stored_as="effector-offset"):
    """Contact is decided by this small difference of large numbers, which a network is slow to find."""

    reads = ("observation", "achieved")
    effector: Sequence[int]
    near: float | None

    @property
    def units(self) -> list[str]:
        return offset_units(len(self.effector), self.near)

    def compute(self, xp: Any, reading: Reading) -> Any:
        offset = from_effector(reading.observation, self.effector, reading.achieved)
        return [offset, *magnified(xp, offset, self.near)]


@dataclass(frozen=True)
class OtherParts(Input, stored_as="other-parts"):
    """Which of a goal's parts is being placed, and the offsets to the others from it and from the effector."""

    reads = ("observation", "achieved", "chosen", "others")
    parts: int
    part_size: int
    effector: Sequence[int]
    near: float | None

    @property
    def units(self) -> list[str]:
        sizes = [size for size in (self.part_size, len(self.effector)) if size for _ in range(1, self.parts)]
        return ["none"] * self.parts + [unit for size in sizes for unit in offset_units(size, self.near)]

    def compute(self, xp: Any, reading: Reading) -> Any:
        offsets = [other - reading.achieved for other in reading.others]
        if self.effector:
            offsets += [from_effector(reading.observation, self.effector, other) for other in reading.others]
        return [float32(reading.chosen), *(one for own in offsets for one in (own, *magnified(xp, own, self.near)))]
