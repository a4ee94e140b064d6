"""Steps copies of a task file's arm. The Gymnasium environment is one such copy."""

import collections
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from her.arms.model import servos
from her.arms.task.control import Control, Readings
from her.arms.task.scene import Scene
from her.engine.stepping import Observations, Step
from her.errors import InputError
from her.robots import stability

_TRIES = 10_000  # to place the objects clear of everything, and away from their goals
_SETTLING_SECONDS = 0.5
_PENETRATION = 0.1  # as a share of an object's size
_FRICTIONS = ("geom_friction", "pair_friction", "flex_friction")
_RANDOMISED = ("body_mass", "body_inertia", "actuator_gainprm", "actuator_biasprm", *_FRICTIONS)
_DERIVED = ("body_subtreemass", "body_invweight0", "dof_invweight0", "dof_M0")  # by MuJoCo, from the masses


def successes(xp: Any, achieved: Any, goal: Any, tolerance: float) -> Any:
    """[...]: whether every object is near enough to its goal. `xp` is numpy or torch."""
    offsets = (achieved - goal).reshape(*achieved.shape[:-1], achieved.shape[-1] // 3, 3)
    return (xp.sqrt((offsets * offsets).sum(-1)) < tolerance).all(-1)


class Copy:
    """One episode's simulation and what was drawn for it."""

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
        self.goals = np.zeros((width, 3 * max(len(scene.bodies), 1)))
        self.errors = np.zeros_like(self.goals)  # of the latest achieved goals
        self._controls = model.actuator_ctrladr[[model.actuator(name).id for name in self.control.actuators]]
        gripper = scene.layout.gripper
        self._gripper = model.joint(gripper.joint).qposadr if gripper else np.arange(0)
        self._poses = scene.object_addresses[:, None] + np.arange(7)
        stacked = [model.body(name).id for name in scene.layout.bases]
        self._stacked = np.isin(model.body_rootid[model.geom_bodyid], stacked)
        moving = model.body_weldid[model.geom_bodyid] > 0  # the table may share the arm's fixed base
        self._on_arm = moving & (model.body_rootid[model.geom_bodyid] == model.body_rootid[scene.anatomy.body])
        self._substeps = round(scene.task.period / model.opt.timestep)
        self._varied: set[str] = set()  # the arrays in which some copy has differed from the model
        self._settled = self._settle()

    def reset(self, seeds: Sequence[Any]) -> Observations:
        """A seed may also be a generator."""
        self.copies += [Copy(self.model) for _ in range(len(seeds) - len(self.copies))]
        rows = np.arange(len(seeds))
        for row, seed in zip(rows, seeds, strict=True):
            copy = self.copies[row]
            copy.rng = np.random.default_rng(seed)
            self._randomise(copy)
            self.goals[row] = self._place(copy)
        readings, _ = self._read(rows)
        self.control.begin(rows, readings)
        return self._observed(rows, readings)

    def step(self, actions: np.ndarray, copies: np.ndarray) -> Step:
        live = {name: getattr(self.model, name) for name in self._varied}
        nominal = {name: array.copy() for name, array in live.items()}
        try:
            for row, targets in zip(copies, self.control.targets(copies, actions), strict=True):
                copy = self.copies[row]
                copy.pending.append(targets)
                copy.data.ctrl[self._controls] = copy.pending.popleft()
                for name, array in live.items():
                    array[:] = copy.parameters[name]
                mujoco.mj_step(self.model, copy.data, self._substeps)
        finally:
            for name, values in nominal.items():
                live[name][:] = values
        readings, errors = self._read(copies)
        seen = self._observed(copies, readings)
        if not self.scene.bodies:  # the joints' readings miss any play in the arm
            errors = seen["achieved_goal"] - self.effectors(copies)
        self.errors[copies] = errors
        success = successes(np, seen["achieved_goal"] - errors, self.goals[copies], self.scene.task.tolerance) * 1.0
        if self.scene.layout.bases:
            success *= [placed and not self.holding(row) for placed, row in zip(success, copies, strict=True)]
        never = np.zeros(len(copies), bool)
        return Step(seen, success - 1, never, never, success)

    def holding(self, copy: int) -> bool:
        """Whether the arm touches an object that is to be stacked."""
        pairs = self.copies[copy].data.contact.geom
        return bool((self._on_arm[pairs] & self._stacked[pairs[:, ::-1]]).any())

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
        copy.pending = collections.deque([scene.start_targets[self._controls]] * delay)

    def _place(self, copy: Copy) -> np.ndarray:
        """Starts an episode, and returns its goal."""
        self._start(copy.data, self._settled)
        if self.scene.task.goal:
            mujoco.mj_kinematics(self.model, copy.data)
            return copy.rng.uniform(*self.scene.task.goal)
        for _ in range(_TRIES):
            if not isinstance(outcome := self.try_placing(copy), str):
                return outcome
        raise InputError(outcome)

    def try_placing(self, copy: Copy) -> np.ndarray | str:
        """Draws the objects' places once. Returns their goal, or else why those places will not do."""
        task, rng = self.scene.task, copy.rng
        starts = np.array([rng.uniform(*one.start) for one in task.object])
        copy.data.qpos[self._poses[:, :3]] = starts
        if obstacle := self._obstacle(copy.data):
            return obstacle
        own = [(one, start) for one, start in zip(task.object, starts, strict=True) if not one.on]
        places = {one.name: rng.uniform(*one.goal) if one.goal else start for one, start in own}
        goal = self.control.stacked(places)
        gaps = [np.linalg.norm(a - b) for a in places.values() for b in places.values() if a is not b]
        # An episode that began solved would flatter the success rate.
        if min(gaps, default=np.inf) > self.scene.size and not successes(np, starts.ravel(), goal, task.tolerance):
            return goal
        return "The objects start within the tolerance of their goals, or their goals overlap. Widen the regions."

    def _obstacle(self, data: Any) -> str | None:
        """Says what an object starts inside of, if any does."""
        model = self.model
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        for pair in data.contact.geom[data.contact.dist < -_PENETRATION * self.scene.size]:
            for own, other in (pair, pair[::-1]):
                if (body := model.body_rootid[model.geom_bodyid[own]]) in self.scene.bodies:
                    if model.body_rootid[model.geom_bodyid[other]] in self.scene.bodies:
                        return "The objects start inside each other. Widen their start regions, or use fewer."
                    name = model.geom(other).name or model.body(model.geom_bodyid[other]).name
                    name = "the table" if name == "world" else name
                    return f"{model.body(body).name} starts inside {name}. Raise or move its start region."
        return None

    def _read(self, rows: np.ndarray) -> tuple[Readings, np.ndarray]:
        """What sensors would give, and their errors in the achieved goals."""
        positions = np.array([self.copies[row].data.qpos for row in rows])
        poses = positions[:, self._poses]
        errors = np.zeros((len(rows), self.goals.shape[1]))
        if self.scene.bodies:
            noise = self.scene.task.randomise.noise
            errors = np.array([self.copies[row].rng.normal(0, noise, self.goals.shape[1]) for row in rows])
            poses[:, :, :3] += errors.reshape(len(rows), -1, 3)
        return Readings(positions[:, self.scene.anatomy.addresses], positions[:, self._gripper], poses), errors

    def _observed(self, rows: np.ndarray, readings: Readings) -> Observations:
        observation, achieved = self.control.observe(rows, readings)
        return {"observation": observation, "achieved_goal": achieved, "desired_goal": self.goals[rows]}
