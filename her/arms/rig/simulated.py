"""A simulated arm and webcam behind LeRobot's interfaces. Time passes only while the station sleeps."""

import collections
import copy
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from her.arms.model import servos
from her.arms.rig import markers
from her.arms.rig.calibration import start_height
from her.arms.rig.drawing import Painter
from her.arms.rig.markers import cv2
from her.arms.rig.poses import as_vector, facing, from_vector, moved, pose, unit
from her.arms.rig.rig_file import FRAME_SIZE, GRIPPER, Camera, Device, Rig, Simulated
from her.arms.rig.station import Station
from her.arms.rig.workcell import Workcell

_TICK = 0.025
_DEAD_TICKS, _LATE_TICKS = 2, 4  # the servos act 50 ms late, and the webcam shows what was 100 ms ago
_COUNT = 360 / 4095  # degrees, of an STS3215's encoder
_BLUR, _NOISE = 1.0, 4.0  # standard deviations, in pixels and in grey levels
_DETAIL = 0.012  # of the arm's reach
_WORST_ZERO = np.radians(5)


def drawn_from(cell: Workcell, seed: int) -> Simulated:
    """The camera stands back far enough to see the work, and the card above it."""
    aim = cell.centre + np.array([0, 0, 0.25 * start_height(cell)])
    radius = np.linalg.norm((cell.corners - aim)[:, :2], axis=1).max()
    distance = max(0.15 + 0.65 * cell.reach, 0.2 * cell.reach + 3 * radius)
    return Simulated(seed=seed, aim=aim.round(3).tolist(), distance=round(distance, 3))


def true_rig(cell: Workcell, drawn: Simulated) -> Rig:
    """An unknown camera, in front of the arm and to one side; zeros that are off; and one joint reversed."""
    rng, count = np.random.default_rng(drawn.seed), len(cell.joints)
    azimuth = np.arctan2(*cell.forward[1::-1]) + rng.choice([-1, 1]) * np.radians(rng.uniform(35, 60))
    elevation = np.radians(rng.uniform(28, 38))
    away = np.append(np.cos(elevation) * np.array([np.cos(azimuth), np.sin(azimuth)]), np.sin(elevation))
    place = pose(drawn.aim + drawn.distance * rng.uniform(1, 1.1) * away, facing(-away, [0, 0, -1]))
    numbers = as_vector(place @ from_vector(np.append(rng.uniform(-0.04, 0.04, 3), np.zeros(3)))).tolist()
    camera = Camera(
        size=FRAME_SIZE,
        focal=FRAME_SIZE[0] * rng.uniform(0.72, 0.87),  # 60 to 70 degrees across
        centre=(np.array(FRAME_SIZE) / 2 + rng.uniform(-15, 15, 2)).tolist(),
        distortion=(rng.uniform(-0.1, 0.08), rng.uniform(-0.02, 0.05)),
        rotation=numbers[:3],
        position=numbers[3:],
    )
    signs = np.where(np.arange(count) == rng.integers(count), -1, 1)
    rig = Rig.uncalibrated(cell, Device(robot="sim")).with_joints(signs, rng.uniform(-_WORST_ZERO, _WORST_ZERO, count))
    return rig.model_copy(update={"camera": camera, "sim": drawn})


def faultless_rig(cell: Workcell) -> Rig:
    """One of those cameras, on an arm whose zeros and directions are the model's."""
    return true_rig(cell, drawn_from(cell, 0)).with_joints(np.ones(len(cell.joints)), np.zeros(len(cell.joints)))


def effector_errors(cell: Workcell, rig: Rig, truth: Rig) -> tuple[float, float]:
    """The worst over the task's workspace, between where the rig has the effector and: where it truly is, and where
    the rig's camera has a marker that is there."""
    assert rig.camera and truth.camera
    low, high = cell.layout.workspace
    joints = cell.pointing_at(np.random.default_rng(0).uniform(low, high, (100, 3)))
    read = np.array([rig.posture(truth.motors(np.append(own, 0), False))[:-1] for own in joints])
    true, believed = cell.chain.positions(joints), cell.chain.positions(read)
    cube = 0.015 * np.array(np.meshgrid(*[[-1, 1]] * 3)).reshape(3, -1).T
    seen = []
    for place in true:
        pixels = truth.camera.project(moved(np.linalg.inv(truth.camera.pose), place + cube))
        _, _, shift = cv2.solvePnP(cube, pixels, *rig.camera.opencv)
        seen.append(moved(rig.camera.pose, shift.T)[0])
    first, second = (float(np.linalg.norm(believed - other, axis=1).max()) for other in (true, np.array(seen)))
    return first, second


class SimRobot:
    def __init__(self, cell: Workcell, truth: Rig) -> None:
        self.cell, self.truth = cell, truth
        self.model = copy.copy(cell.model)
        self.data = mujoco.MjData(self.model)
        self.is_connected, self.is_calibrated = False, True
        keys = truth.motors(np.append(cell.home, 0), bool(cell.jaws))
        self.action_features = self.observation_features = dict.fromkeys(keys, float)
        self._controls = self.model.actuator_ctrladr[[self.model.actuator(name).id for name in cell.fingers]]
        self.touched = False  # an obstacle
        self._due = 0.0  # the seconds of sleep that have not been simulated yet
        raised = cell.raised(np.append(cell.home, 0), cell.table + 0.3 * cell.reach)[:-1]
        aside = (raised + 0.3 * np.eye(len(raised))[0]).clip(cell.chain.low, cell.chain.high)
        self.start(aside if cell.is_clear(aside[None]) else cell.home)

    def start(self, joints: np.ndarray) -> None:
        """At rest in this pose, with nothing on the table."""
        cell, data = self.cell, self.data
        data.qpos, data.qvel, data.ctrl, data.act = cell.emptied(joints), 0, cell.env.data.ctrl, cell.env.data.act
        self._target = self.posture()
        self._aim(self._target)
        servos.hold(self.model, data)
        self._pending = collections.deque([self._target] * _DEAD_TICKS)
        self.history = collections.deque([data.qpos.copy()], _LATE_TICKS + 1)

    def connect(self, calibrate: bool = True) -> None:
        self.is_connected = True

    def disconnect(self) -> None:
        self.is_connected = False

    def get_observation(self) -> dict[str, float]:
        motors = self.truth.motors(self.posture(), GRIPPER in self.action_features)
        return {key: value if key == GRIPPER else round(value / _COUNT) * _COUNT for key, value in motors.items()}

    def send_action(self, action: Mapping[str, float]) -> Mapping[str, float]:
        self._target = self.truth.posture(action)
        return action

    def posture(self) -> np.ndarray:
        jaws, share = self.cell.jaws, 0.0
        if jaws:
            closed, opened = jaws.positions
            share = (self.data.joint(jaws.joint).qpos[0] - closed) / (opened - closed)
        return np.append(self.data.qpos[self.cell.anatomy.addresses], share)

    def objects(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """Their true poses, given the whole model's positions."""
        poses = {}
        for name, address in self.cell.free.items():
            axes = np.empty(9)
            mujoco.mju_quat2Mat(axes, positions[address + 3 : address + 7])
            poses[name] = pose(positions[address : address + 3], axes.reshape(3, 3))
        return poses

    def advance(self, seconds: float) -> None:
        self._due += seconds
        while self._due > _TICK / 2:
            self._pending.append(self._target)
            self._aim(self._pending.popleft())
            steps = max(round(min(self._due, _TICK) / self.model.opt.timestep), 1)
            mujoco.mj_step(self.model, self.data, steps)
            self._due -= steps * self.model.opt.timestep
            self.touched |= self.cell.touches_obstacle(self.data)
            self.history.append(self.data.qpos.copy())

    def _aim(self, posture: np.ndarray) -> None:
        self.data.ctrl[self.cell.anatomy.controls] = posture[:-1] * self.cell.anatomy.ratios
        self.data.ctrl[self._controls] = [low + posture[-1] * (high - low) for low, high in self.cell.fingers.values()]


class SimWebcam:
    """Its frames are grey, late, blurred and noisy."""

    def __init__(self, robot: SimRobot, backend: str) -> None:
        self._robot, self._backend = robot, backend
        self._rng = np.random.default_rng(0)
        self.on_objects: dict[str, markers.Board] = {}
        self.on_table: list[tuple[markers.Board, np.ndarray]] = []
        self.in_hand: list[tuple[markers.Board, np.ndarray]] = []
        self.is_connected = False

    def connect(self) -> None:
        cell, camera = self._robot.cell, self._robot.truth.camera
        assert camera
        self._paint = Painter(cell, camera, self._backend, _DETAIL * cell.reach)
        self._noise = self._rng.normal(0, _NOISE, 2 * np.prod(camera.size)).round().astype(np.int8)
        self.is_connected = True

    def disconnect(self) -> None:
        self._paint.close()
        self.is_connected = False

    def read_latest(self, max_age_ms: int = 500) -> np.ndarray:
        robot = self._robot
        positions = robot.history[0]
        (hand,), objects = robot.cell.hands(positions[None, robot.cell.anatomy.addresses]), robot.objects(positions)
        boards = [(board, objects[name]) for name, board in self.on_objects.items()]
        boards += self.on_table + [(board, hand @ place) for board, place in self.in_hand]
        grey = cv2.GaussianBlur(self._paint(positions, boards, grey=True), (5, 5), _BLUR)
        noise = self._noise[self._rng.integers(grey.size) :][: grey.size].reshape(grey.shape)
        return cv2.cvtColor(cv2.add(grey, noise, dtype=cv2.CV_8U), cv2.COLOR_GRAY2RGB)


class SimStation(Station):
    """It also does what the owner would."""

    def __init__(self, cell: Workcell, truth: Rig, backend: str | None) -> None:
        """Without a `backend` to draw with, there is no webcam."""
        robot = SimRobot(cell, truth)
        super().__init__(Device(robot="sim"), robot, backend and SimWebcam(robot, backend))
        self.cell = cell
        cell.new_episode(0, {})
        cell.stage(robot.model, mujoco.MjData(robot.model))

    def clock(self) -> float:
        return self.robot.data.time

    def sleep(self, seconds: float) -> None:
        self.robot.advance(seconds)

    def ask(self, text: str) -> None:
        pass

    def set_up(self, text: str) -> None:
        self.cell.stage(self.robot.model, self.robot.data)
        self.robot.touched = False
        if self.webcam and not self.webcam.on_objects:
            self.webcam.on_objects = markers.on_objects(self.cell)
        self.sleep((_LATE_TICKS + 2) * _TICK)

    def succeeded(self, goals: dict[str, Any]) -> bool:
        return self.cell.is_met(self.robot.data, goals) and not self.robot.touched

    def hold_card(self, seed: int) -> None:
        """Lays the sheet down, and holds the arm up with the card in its fingers, neither quite straight."""
        cell, rng = self.cell, np.random.default_rng(seed)
        tool, closing = cell.anatomy.tool_direction(), cell.closing()
        normal = np.cross(tool, np.eye(3)[np.abs(tool).argmin()]) if closing is None else closing
        slip = from_vector(rng.uniform(-1, 1, 6) * [0.02, 0.02, 0.1, 0.002, 0.002, 0.001])
        cards = np.array([pose(np.zeros(3), facing(side * unit(normal), -tool)) @ slip for side in (1, -1)])
        places = (
            cell.centre
            + np.array([0, 0, start_height(cell)])
            + cell.reach * rng.uniform(-0.12, 0.12, (60, 3)) * [1, 1, 0]
        )
        near = cell.chain.solve(cell.home + rng.uniform(-0.8, 0.8, (60, len(cell.home))), places, steps=15)
        near = near[((near > cell.chain.low + 0.35) & (near < cell.chain.high - 0.35)).all(1)]
        near = np.array([joints for joints in near if cell.is_clear(joints[None])] or [cell.home])
        shown = cell.hands(near)[:, None] @ cards
        square_on = (unit(self.robot.truth.camera.position - shown[..., :3, 3]) * shown[..., :3, 2]).sum(-1)
        best, side = np.unravel_index(square_on.argmax(), square_on.shape)
        self.robot.start(near[best])
        self.webcam.in_hand = [(markers.card(cell), cards[side])]
        self.webcam.on_table = [(markers.sheet(), pose(cell.centre, facing([0, 0, 1], cell.forward)))]
