"""From a robot's readings to an observation, and from an action to its targets. Training and a robot both use this."""

import copy
from typing import NamedTuple, Self

import numpy as np

from her.arms.model.kinematics import Chain, shortened
from her.arms.task.approach import Descent
from her.arms.task.droop import Droop
from her.arms.task.fingers import Fingers
from her.arms.task.goals import Goals, turned, yaws
from her.arms.task.layout import Layout
from her.arms.task.pushing import LevelMoves
from her.arms.task.tracks import Tracks
from her.arms.task.wrist import meeting_turns

_LEAD_PERIODS = 5  # how far the targets may run ahead of the joints, so that a blocked arm does not push ever harder
_SMOOTHING = 0.05  # seconds after which a gentle target still keeps half of its last move
_LANDING = 0.5  # the share of the way down to the floor that it may go in a period
_WRIST_SHARE = 0.7  # of a joint's speed, which leaves some for keeping the hand's yaw as the arm swings
_WRIST_GAIN = 0.5  # the share of its turn that it makes in a period, which smooths a tracker's noise
SURE = 4  # periods well inside the tolerance, or more near its edge, after which the goal counts as met


class Readings(NamedTuple):
    """Of n robots."""

    joints: np.ndarray  # [n, joints]
    gripper: np.ndarray  # [n, 1 or 0]
    objects: np.ndarray  # [n, things, 7]: positions, and quaternions with w first; NaN for a lost object


class Control:
    """Runs up to `width` robots. `rows` says which of them a call is about."""

    def __init__(self, layout: Layout, width: int) -> None:
        self.layout = layout
        self.chain = Chain(layout.chain, layout.limits)
        self.goals, self.tracks, self.fingers = Goals(layout), Tracks(layout, width), Fingers(layout, width)
        self._moves = len(layout.joints) if layout.by_joints else 3
        self._turns = bool(layout.wrist and layout.symmetry)  # an action turns what the hand holds
        self._level = LevelMoves(layout) if layout.level else None  # it then needs no action for its height
        self.action_size = self._moves - layout.level + self._turns + bool(layout.gripper)
        self.actuators = [*layout.actuators, *(layout.gripper.ends if layout.gripper else [])]
        self.joint_step = layout.joint_speed * layout.period  # the most that a joint's target moves at a time
        self.effector_step = layout.speed * layout.period  # likewise for the effector, along each axis
        self.lead = _LEAD_PERIODS * self.joint_step
        self._ready, self._hand = np.array(layout.ready), np.transpose(layout.hand or [[0, 0, 0, 0]])
        self._directions = self.chain.held(self._ready)
        self.measured, self.commanded = np.zeros((2, width, len(layout.joints)))  # the joints' latest positions
        self.places = np.zeros((width, 1 + len(layout.things), 3))  # of the effector and the things
        self._move = np.zeros((width, self._moves))  # the latest, in an action's units
        self._yaw, self._askew = np.zeros((2, width))  # of the wrist's target, and the turn that it should still make
        self._droop = Droop(layout, width)
        self._opens = np.zeros(width, bool)  # an empty hand, which has nothing to close around yet
        self._keeps = np.zeros(width, bool)  # a full one, whose only object would fall and is not to be let go
        self._sure = np.zeros(width)  # that the goal is met
        self.done, self.still = np.zeros((2, width), bool)  # it is, and the targets stay as they are

    def copy(self) -> Self:
        """One that goes on from here without changing this one."""
        other = copy.copy(self)
        other.tracks, other.fingers = copy.copy(self.tracks), copy.copy(self.fingers)
        other._droop = copy.copy(self._droop)
        for own in map(vars, (other, other.tracks, other.fingers, other._droop)):
            own.update({name: value.copy() for name, value in own.items() if isinstance(value, np.ndarray)})
        return other

    def begin(self, rows: np.ndarray, readings: Readings) -> None:
        """An episode's first readings. `observe` must get them too."""
        self.commanded[rows] = readings.joints.clip(self.chain.low, self.chain.high)
        self.measured[rows] = readings.joints
        self.places[rows, 0] = self.chain.positions(readings.joints)
        self._droop.begin(rows, self.places[rows, 0, 2])
        self.set_up(rows, readings.objects)
        for state in (self._move, self._yaw, self._opens, self._keeps, self._sure, self.done, self.still):
            state[rows] = 0
        if self.layout.gripper:
            self.fingers.begin(rows, readings.gripper)

    def set_up(self, rows: np.ndarray, poses: np.ndarray) -> None:
        """Takes the objects to be at these poses, and at rest."""
        self.tracks.begin(rows, poses)
        self.places[rows, 1:] = poses[:, :, :3]

    def observe(self, rows: np.ndarray, readings: Readings) -> tuple[np.ndarray, np.ndarray]:
        """The observations, which begin with the effector's position, and the achieved goals."""
        layout, count, last = self.layout, len(rows), self.places[rows]
        effector = self.chain.positions(readings.joints)
        if layout.gripper and layout.gentle:
            self.fingers.feel(rows, readings.gripper)
        self.tracks.update(rows, readings.objects, last[:, 0], effector - last[:, 0], self.fingers.gripping[rows])
        poses = self.tracks.poses[rows]
        places = np.concatenate([effector[:, None], poses[:, :, :3]], 1)
        targets = self.commanded[rows]
        moves, lead, move = places - last, self.chain.positions(targets) - effector, self._move[rows]
        if self.in_own_frame:
            back = -yaws(poses[:, layout.things.index(layout.parts[0]), 3:])
            moves, lead, move = turned(moves, back[:, None]), turned(lead, back), turned(move, back)
        parts = [places, moves, lead]
        if layout.by_joints:
            parts += [readings.joints, targets - readings.joints]
        if layout.gripper:
            parts += [self.fingers.opening(readings.gripper), self.fingers.asked[rows]]
        if layout.gentle:
            parts += [move] + [self.fingers.gripping[rows]] * bool(layout.gripper)
        if layout.wrist:
            self._askew[rows] = meeting_turns(layout, self._yaw[rows], poses, effector)
            parts += [np.cos(self._yaw[rows]), np.sin(self._yaw[rows]), self._askew[rows]]
        # The first two columns of each object's rotation matrix, which q and -q share.
        w, x, y, z = np.moveaxis(poses[:, :, 3:], 2, 0)
        parts += [0.5 - y * y - z * z, x * y + w * z, x * z - w * y, x * y - w * z, 0.5 - x * x - z * z, y * z + w * x]
        self.measured[rows], self.places[rows] = readings.joints, places
        return np.concatenate([part.reshape(count, -1) for part in parts], 1), self.goals.achieved(poses, effector)

    def judge(self, rows: np.ndarray, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """Decides which arms are done and which hold still, after `observe`. Returns the goals as they lie now."""
        poses, own = self.tracks.poses[rows], self.goals
        goals = own.followed(goals, poses)
        margins = own.margins(own.settled(achieved, poses), goals, own.seat_yaws(poses))
        if own.lets_go:
            margins = np.where(own.is_let_go(achieved).all(1), margins, -1)
        self.still[rows] = lost = self.tracks.lost(rows)
        # Evidence adds up, so that one noisy reading neither stops the arm nor starts it again.
        self._sure[rows] = sure = (self._sure[rows] + (3 * margins).clip(-1.5, 1)).clip(0, SURE) * ~lost
        self.done[rows] = (sure == SURE) | (self.done[rows] & (sure > SURE / 2))
        if self.layout.gentle:
            self.still[rows] |= self.done[rows] | (self.out_of_reach(poses[:, :, :3]) & ~self.fingers.gripping[rows])
        return goals

    def out_of_reach(self, places: np.ndarray) -> np.ndarray:
        """[n], for the places of things [n, things, 3]."""
        slack = np.array([0, 0, max(self.layout.sizes, default=0)])
        return ((places < self.layout.workspace[0] - slack) | (places > self.layout.workspace[1] + slack)).any((1, 2))

    @property
    def in_own_frame(self) -> bool:
        """Whether an object is pushed to a pose. The policy then sees the scene from that object."""
        return bool(self.layout.symmetry and not (self.layout.gripper or self.layout.by_joints))

    def thing_columns(self, width: int) -> np.ndarray:
        """[things, 12]: each one's position, move and axes, in an observation of this width."""
        count = len(self.layout.things)
        places = np.arange(6 * (1 + count)).reshape(2, 1 + count, 3)[:, 1:]
        return np.hstack([*places, np.arange(width - 6 * count, width).reshape(6, count).T])

    def plane_columns(self, width: int) -> tuple[list[int], list[int]]:
        """The x and y of each position, and of each other vector, in the observation of a hand that stays level."""
        pairs = np.array([*range(0, 18, 3), width - 6, width - 3])[:, None] + [0, 1]
        return pairs[:2].ravel().tolist(), pairs[2:].ravel().tolist()

    def own_columns(self, width: int) -> list[int]:
        """Those of an observation of this width that the arm senses of itself."""
        if self.in_own_frame:  # its moves are then measured from the object
            return [0, 1, 2]
        seen = self.thing_columns(width).ravel().tolist()
        seen += [width - 6 * len(self.layout.things) - 1] * bool(self.layout.wrist)  # the turn that meets an object
        return [column for column in range(width) if column not in seen]

    def targets(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """For `actuators`, from actions in [-1, 1]. They move at a bounded speed, and stay within every limit."""
        return self.command(rows, self.next_joints(rows, actions), actions)

    def next_joints(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Where the actions lead the joints' targets."""
        layout, chain, most = self.layout, self.chain, self.joint_step
        actions, going = actions.clip(-1, 1), ~self.still[rows, None]
        joints = before = self.commanded[rows]
        move, empty, waits = actions[:, : self._moves], ~self.fingers.gripping[rows], np.zeros(len(rows), bool)
        point, axes, _ = chain.linearised(before)
        lowest = point[:, 2] + (axes[:, 2] @ self._hand[:3] - self._hand[3]).min(1)
        effector = self.places[rows, 0]
        hanging = lowest + effector[:, 2] - point[:, 2]  # the same, of the hand as it is measured
        if layout.floor is not None:
            lowest -= self._droop.update(rows, point[:, 2], effector[:, 2])
        if self._level:
            move = self._level(actions, (point - self.places[rows, 1])[:, :2], lowest - layout.floor)
        if layout.gentle:
            move = self._move[rows] = going * (move + 0.5 ** (layout.period / _SMOOTHING) * (self._move[rows] - move))
        if layout.by_joints:
            joints = (before + most * move).clip(chain.low, chain.high)
        wanted = point + (chain.positions(joints) - point if layout.by_joints else self.effector_step * move)
        if layout.floor is not None:
            floor = np.full(len(rows), layout.floor)
            if layout.grasps:
                descent = Descent(layout, self.places[rows, 1:], lowest)
                # A hand that left before its fingers had closed would get only a corner of the object.
                waits = self.fingers.closing(rows) & (around := descent.is_around(point))
                # A slow arm is still on its way down when its target has arrived.
                around &= descent._replace(lowest=hanging).is_around(effector)
                self._opens[rows] = empty & ~around
                if len(layout.parts) == 1 and not (layout.seats or layout.handles):
                    self._keeps[rows] = ~empty & descent.is_aloft()
                wanted[waits, :2], wanted[waits, 2] = point[waits, :2], np.minimum(wanted, point)[waits, 2]
                floor = np.where(
                    empty & ~waits, descent.floor(wanted, self.fingers.asked[rows], self._askew[rows]), floor
                )
            wanted[:, 2] = np.maximum(wanted[:, 2], point[:, 2] - _LANDING * (lowest - floor))
        if layout.keep_out:
            *base, radius = layout.keep_out
            away = np.linalg.norm(wanted[:, :2] - base, axis=1, keepdims=True)
            wanted[:, :2] = base + (wanted[:, :2] - base) * np.maximum(radius / away.clip(1e-9), 1)
        wanted = self.next_point(point, wanted)
        if not layout.by_joints:
            joints = chain.step_to(joints, wanted, self._turned(rows, actions, waits), self._ready, most)
        return np.where(going, self.limited(rows, point, chain.step_to(joints, wanted, most=most)), before)

    def next_point(self, point: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """One step of the effector, towards the place in the workspace that is nearest to `wanted`."""
        low, high = self.layout.workspace
        return point + shortened(wanted.clip(low, high) - point, self.effector_step)

    def limited(self, rows: np.ndarray, point: np.ndarray, joints: np.ndarray) -> np.ndarray:
        """As far towards `joints` as the lead, the speeds and the limits allow. `point` is the effector's target."""
        before, measured = self.commanded[rows], self.measured[rows]
        joints = joints.clip(measured - self.lead, measured + self.lead)
        joints = before + shortened(joints - before, self.joint_step)
        # One step of inverse kinematics leaves an error, which must not add to the speed.
        excess = np.abs(self.chain.positions(joints) - point).max(1, keepdims=True) / self.effector_step
        return (before + (joints - before) / np.maximum(excess, 1)).clip(self.chain.low, self.chain.high)

    def command(self, rows: np.ndarray, joints: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Takes `joints` as the joints' targets, moves the gripper's by the actions, and gives the actuators'."""
        layout = self.layout
        self.commanded[rows] = joints
        targets = joints * layout.ratios
        if not layout.gripper:
            return targets
        grip = np.select([self._opens[rows], self._keeps[rows]], [1, -1], actions[:, -1])
        return np.concatenate([targets, self.fingers.targets(rows, grip, self.still[rows])], 1)

    def _turned(self, rows: np.ndarray, actions: np.ndarray, waits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `directions` for the effector. An empty hand turns to meet an object, and an action turns a held one."""
        if not (wrist := self.layout.wrist):
            return self._directions
        most, yaw = _WRIST_SHARE * self.joint_step, self._yaw[rows]
        meeting = _WRIST_GAIN * self._askew[rows]
        turn = np.where(self.fingers.gripping[rows], most * actions[:, 3] * self._turns, meeting.clip(-most, most))
        self._yaw[rows] = yaw = (yaw + turn * ~(self.still[rows] | waits)).clip(*wrist.limits)
        return self._directions[0], turned(self._directions[1], yaw[:, None])
