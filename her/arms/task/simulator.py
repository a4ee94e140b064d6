"""Steps copies of a task file's arm. The Gymnasium environment is one such copy."""

import collections
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from her.arms.model import servos
from her.arms.task.conduct import Contacts
from her.arms.task.control import Control, Readings
from her.arms.task.placing import Placing
from her.arms.task.scene import Scene
from her.arms.task.sensors import Sensors
from her.engine.stepping import Observations, Step
from her.robots import stability

_SETTLING_SECONDS = 0.5
_RESTING_SPEED = 0.02  # metres a second
_FRICTIONS = ("geom_friction", "pair_friction", "flex_friction")
_RANDOMISED = ("body_mass", "body_inertia", "actuator_gainprm", "actuator_biasprm", *_FRICTIONS)
_DERIVED = ("body_subtreemass", "body_invweight0", "dof_invweight0", "dof_M0")  # by MuJoCo, from the masses


class Copy:
    """One episode's simulation and what was drawn for it."""

    sensors: Sensors

    def __init__(self, model: Any) -> None:
        self.data = mujoco.MjData(model)
        self.rng = np.random.default_rng(0)
        self.parameters: dict[str, np.ndarray] = {}  # by the name of the model's array
        self.pending: collections.deque[np.ndarray] = collections.deque()  # targets that the delay holds back


class ArmSimulator:
    """The copies share the scene's model, which holds each one's parameters for the length of its step."""

    def __init__(self, scene: Scene, width: int = 25) -> None:
        self.scene = scene
        self.width = width
        self.model = model = scene.model
        self.control = Control(scene.layout, width)
        self.copies: list[Copy] = []
        self.contacts = Contacts(scene)
        self.goals = np.zeros((width, scene.goals.size))  # the true ones
        self.errors = np.zeros_like(self.goals)  # of the latest offsets from them, as they were seen
        self.touched = np.zeros(width, bool)  # an obstacle, in the latest step
        self.forces: np.ndarray | None = None  # if set, it gets each copy's of its latest step; see `Contacts.forces`
        self._controls = model.actuator_ctrladr[[model.actuator(name).id for name in self.control.actuators]]
        gripper = scene.layout.gripper
        self._gripper = model.joint(gripper.joint).qposadr if gripper else np.arange(0)
        self._poses = scene.object_addresses[:, None] + np.arange(7)
        self._substeps = round(scene.task.period / model.opt.timestep)
        self._varied: set[str] = set()  # the arrays in which some copy has differed from the model
        self._settled = self._settle()
        self.placing = Placing(scene, self._settled, self.contacts)

    def reset(self, seeds: Sequence[Any]) -> Observations:
        """A seed may also be a generator."""
        self.copies += [Copy(self.model) for _ in range(len(seeds) - len(self.copies))]
        rows = np.arange(len(seeds))
        for row, seed in zip(rows, seeds, strict=True):
            copy = self.copies[row]
            copy.rng = np.random.default_rng(seed)
            self._randomise(copy)
            copy.sensors = Sensors(self.scene, copy.rng)
            self._start(copy.data, self._settled)
            self.goals[row] = self.placing.place(copy.data, copy.rng)
            servos.hold(self.model, copy.data)
            copy.pending = collections.deque([copy.data.ctrl[self._controls]] * len(copy.pending))
        self.touched[rows] = False
        readings = self._read(rows, self.poses(rows))
        self.control.begin(rows, readings)
        return self._observed(rows, readings)

    def step(self, actions: np.ndarray, copies: np.ndarray) -> Step:
        live = {name: getattr(self.model, name) for name in self._varied}
        nominal = {name: array.copy() for name, array in live.items()}
        try:
            for row, targets in zip(copies, self.control.targets(copies, actions), strict=True):
                copy = self.copies[row]
                copy.pending.append(copy.sensors.driven(targets))
                copy.data.ctrl[self._controls] = copy.pending.popleft()
                for name, array in live.items():
                    array[:] = copy.parameters[name]
                self._advance(row)
        finally:
            for name, values in nominal.items():
                live[name][:] = values
        own, poses = self.scene.goals, self.poses(copies)
        self.goals[copies] = goals = own.followed(self.goals[copies], poses)
        seen = self._observed(copies, self._read(copies, poses))
        # The joints' readings miss any play in the arm.
        effectors = self.control.places[copies, 0] if poses.size else self.effectors(copies)
        true = own.settled(own.achieved(poses, effectors), poses)
        self.errors[copies] = seen["achieved_goal"] - true - (seen["desired_goal"] - goals)
        failed, turns = self.touched[copies], own.seat_yaws(poses)
        success = (own.margins(true, goals, turns) > 0) & ~failed
        if (own.lets_go or self.scene.layout.bases) and success.any():
            success &= own.met(true, goals, turns, list(map(self.holding, copies)))
        return Step(seen, success - 1.0, failed, np.zeros(len(copies), bool), success * 1.0)

    def holding(self, copy: int) -> bool:
        return self.contacts.holding(self.copies[copy].data, _RESTING_SPEED)

    def poses(self, rows: np.ndarray) -> np.ndarray:
        """The true ones [n, things, 7]."""
        return self.scene.poses(np.array([self.copies[row].data.qpos for row in rows]))

    def _advance(self, row: int) -> None:
        """By one period. A touch or a knock may be over before its end."""
        data, avoids = self.copies[row].data, bool(self.scene.task.avoid)
        if not avoids and self.forces is None:
            mujoco.mj_step(self.model, data, self._substeps)
            return
        forces, self.touched[row] = [], False
        for _ in range(self._substeps):
            mujoco.mj_step(self.model, data)
            self.touched[row] |= avoids and self.contacts.touch_obstacle(data)
            if self.forces is not None:
                forces.append(self.contacts.forces(data))
        if self.forces is not None:
            self.forces[row] = *np.max(forces, 0)[:2], np.median(forces, 0)[2]

    def unstable(self, copy: int) -> bool:
        return stability.take_warnings(self.copies[copy].data)

    def effectors(self, rows: np.ndarray) -> np.ndarray:
        body, point = self.scene.anatomy.body, self.scene.anatomy.point
        origins, axes = np.empty((len(rows), 3)), np.empty((len(rows), 9))
        for index, data in enumerate(self.copies[row].data for row in rows):
            mujoco.mj_kinematics(self.model, data)
            origins[index], axes[index] = data.xpos[body], data.xmat[body]
        return origins + axes.reshape(-1, 3, 3) @ point

    def _start(self, data: Any, positions: np.ndarray) -> None:
        mujoco.mj_resetData(self.model, data)
        data.qpos, data.ctrl, data.act = positions, self.scene.start_targets, self.scene.start_activations
        servos.hold(self.model, data)

    def _settle(self) -> np.ndarray:
        """The start, once the arm has sagged under its weight and the gripper has moved, with no objects about."""
        scene = self.scene
        data = mujoco.MjData(self.model)
        self._start(data, scene.start)
        data.qpos[scene.object_addresses + 2] += 100 + np.arange(len(scene.bodies))
        mujoco.mj_step(self.model, data, round(_SETTLING_SECONDS / self.model.opt.timestep))
        self.blew_up = stability.take_warnings(data)
        settled = data.qpos.copy()
        # The first targets are the first readings, so the arm starts from where it was put and not from its sag.
        settled[scene.anatomy.addresses] = scene.start[scene.anatomy.addresses]
        settled[self._poses] = scene.start[self._poses]
        return settled

    def _randomise(self, copy: Copy) -> None:
        scene, ranges = self.scene, self.scene.task.randomise
        # Half and double are equally likely.
        mass, friction, gain = np.exp(copy.rng.uniform(*np.log([ranges.mass, ranges.friction, ranges.gain]).T))
        copy.parameters = drawn = {name: getattr(self.model, name).copy() for name in (*_RANDOMISED, *_DERIVED)}
        roots = self.model.body_rootid
        heavier = np.isin(roots, scene.bodies) if scene.bodies else np.arange(len(roots)) == scene.anatomy.body
        drawn["body_mass"][heavier] *= mass
        drawn["body_inertia"][heavier] *= mass
        if scene.bodies:  # a free body's motion and its contacts' stiffness follow the derived values
            dofs = heavier[self.model.dof_bodyid]
            drawn["body_subtreemass"][heavier] *= mass
            drawn["dof_M0"][dofs] *= mass
            drawn["body_invweight0"][heavier] /= mass
            drawn["dof_invweight0"][dofs] /= mass
        # A contact takes the larger of its two geoms' frictions, or its pair's, so all of them change together.
        for name in _FRICTIONS:
            drawn[name] *= friction
        drawn["actuator_gainprm"][:, 0] *= gain
        drawn["actuator_biasprm"][:, :2] *= gain
        self._varied |= {
            name for name in drawn.keys() - self._varied if (drawn[name] != getattr(self.model, name)).any()
        }
        delay = copy.rng.integers(ranges.delay[0], ranges.delay[1] + 1)
        copy.pending = collections.deque([np.zeros(0)] * delay)  # `reset` fills it

    def _read(self, rows: np.ndarray, poses: np.ndarray) -> Readings:
        """What sensors would give."""
        copies, read, count = [self.copies[row] for row in rows], poses.copy(), len(self.scene.bodies)
        joints = [copy.sensors.joints(copy.data.qpos[self.scene.anatomy.addresses]) for copy in copies]
        for copy, true, own in zip(copies, poses, read, strict=True):
            own[:count] = copy.sensors.tracked(true[:count])
        return Readings(np.array(joints), np.array([copy.data.qpos[self._gripper] for copy in copies]), read)

    def _observed(self, rows: np.ndarray, readings: Readings) -> Observations:
        observation, achieved = self.control.observe(rows, readings)
        desired = self.control.judge(rows, achieved, self.goals[rows])
        return {"observation": observation, "achieved_goal": achieved, "desired_goal": desired}
