"""What a real tracker and real servos would make of one simulated episode."""

import collections

import numpy as np

from her.arms.task.scene import Scene

_LOST_SECONDS = 0.15  # the mean length of a run of lost readings
_LARGEST_JUMP = 0.1  # metres


class Sensors:
    """Nothing is drawn for a fault that is off, so that it leaves the episode's other draws as they were."""

    def __init__(self, scene: Scene, rng: np.random.Generator) -> None:
        self._faults = faults = scene.task.randomise
        self._rng, self._scene = rng, scene
        own = rng.spawn(1)[0]  # so that one seed gives the same start and goal, whatever these faults are
        self._own, count = own, len(scene.layout.objects)
        self._seen: collections.deque[np.ndarray] = collections.deque(
            maxlen=1 + int(own.integers(*faults.lag, endpoint=True))
        )
        self._bias = faults.bias * _directions(own, 1)
        self._lost = np.zeros(count, bool)
        self._play = faults.backlash / 2 * scene.joint_units
        self.offsets = faults.joint_offset * scene.joint_units * own.uniform(-1, 1, len(scene.joint_units))
        self._slack = np.zeros_like(self.offsets)  # by which each motor is ahead of its link
        self._sent: np.ndarray | None = None

    def joints(self, positions: np.ndarray) -> np.ndarray:
        """An encoder sits on the motor's side of the backlash."""
        return positions + self.offsets + self._slack

    def driven(self, targets: np.ndarray) -> np.ndarray:
        """The actuators' targets, as the links follow them."""
        ratios, count = self._scene.anatomy.ratios, len(self.offsets)
        joints = targets[:count] / ratios
        self._slack = (self._slack + joints - (joints if self._sent is None else self._sent)).clip(
            -self._play, self._play
        )
        self._sent = joints
        return np.concatenate([targets[:count] - (self.offsets + self._slack) * ratios, targets[count:]])

    def tracked(self, poses: np.ndarray) -> np.ndarray:
        """The objects' poses [objects, 7] as they are read, with NaN for a lost one. The first reading has no lapse."""
        faults, own, count, first = self._faults, self._own, len(poses), not self._seen
        self._seen.append(poses)
        read = self._seen[0].copy()
        read[:, :3] += self._rng.normal(0, faults.noise, (count, 3)) + self._bias
        if faults.noise and self._scene.task.format_version > 1:  # a point on the rim is off by a quarter of the noise
            read[:, 3:] += own.normal(
                0, faults.noise / 4 / np.array(self._scene.layout.sizes)[:count, None], (count, 4)
            )
            read[:, 3:] /= np.linalg.norm(read[:, 3:], axis=1, keepdims=True)
        if faults.jumps and not first:
            jumping = own.random(count) < faults.jumps
            if jumping.any():
                read[:, :3] += (jumping * own.uniform(0, _LARGEST_JUMP, count))[:, None] * _directions(own, count)
        if faults.dropout and not first:
            # A chain of two states, whose share of time in the lost one is `dropout`.
            found = min(self._scene.task.period / _LOST_SECONDS, 1, (1 - faults.dropout) / faults.dropout)
            chances = np.where(self._lost, 1 - found, found * faults.dropout / (1 - faults.dropout))
            self._lost = own.random(count) < chances
            read[self._lost] = np.nan
        return read


def _directions(rng: np.random.Generator, count: int) -> np.ndarray:
    vectors = rng.normal(size=(count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
