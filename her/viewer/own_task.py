"""Marks for a MuJoCo goal task that her does not know, such as a maze or a user's own. They come from trying it."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from her.calibrate.motion import flat
from her.calibrate.scale import goal_distance, success_threshold
from her.envs.batch import Watched, reset
from her.envs.task import Task
from her.errors import InputError
from her.rewards.task_reward import TaskReward
from her.robots.marks import Mark
from her.robots.robot import Robot
from her.viewer.goal_parts import Part, goal_parts, snapshot
from her.viewer.goal_setter import GoalSetter
from her.viewer.simulation import is_free, posed, simulation_in

_EPISODES, _STEPS = 30, 4  # that are tried
_DOT = 0.06  # the diameter of a goal that is a point, as a share of the regions' size
_TURNS = ("xquat", "yaws")


class OwnTask(Robot):
    def __init__(self, task: Task) -> None:
        spec = task.observation_spec
        if spec.form != "goal" or "desired_goal" in spec.images or simulation_in(task.env) is None:
            raise InputError(f"her view shows MuJoCo tasks with goals of numbers. For {task.name}, use her render.")
        self._goal = np.zeros(0)  # the latest that the task has given, or that the user has
        self.env = Watched(task.env, self._watch)
        self._task = task
        shots: list[dict[str, np.ndarray]] = []
        watched = Watched(self.env, lambda _: shots.append(snapshot(self._data)))
        episodes = task.random_episodes(_EPISODES, _STEPS, task.one_instance(watched))
        achieved = np.vstack([flat(one, "achieved_goal") for one in episodes])
        stepped = np.concatenate([np.arange(len(one) + 1) > 0 for one in episodes])  # a reset's view may be stale
        starts, goals = (np.array([flat(one, key)[0] for one in episodes]) for key in ("achieved_goal", "desired_goal"))
        self._reward, self._info = TaskReward(task), episodes[-1].infos[0]
        self._parts = goal_parts(self._data.model, achieved[stepped], list(itertools.compress(shots, stepped)))
        self._places = [part for part in self._parts if part.array == "places"]
        self._heights = shots[0]["places"][:, 2]  # for a goal that has no z
        entries = np.arange(goals.shape[1])
        self.unknown = np.delete(entries, [one for part in self._parts for one in entries[part.entries]]).tolist()
        others = np.delete(entries, [one for part in self._places for one in entries[part.entries]]).tolist()
        distance = goal_distance(episodes)
        self._tolerance = success_threshold(task, episodes[-1], distance, skipped=others)
        self._is_sparse = bool(self._tolerance or success_threshold(task, episodes[-1], distance))
        self._regions = [mark for part in self._places for mark in self._region_marks(part, starts, goals)]
        self._dot = _DOT * max((max(mark.size) for mark in self._regions), default=self._data.model.stat.extent)
        # An entry can be dragged if the task varies it, and takes another episode's goal that is set in this way.
        reset(self.env, 0)
        self._set = GoalSetter(task.env, self._goal)
        self._set(goals[0].astype(float))
        self.env.step(task.random_chooser(0)({})[0])
        self._movable = (np.ptp(goals, axis=0) > 0) & np.allclose(self._goal, goals[0], rtol=0, atol=1e-5)

    @property
    def _data(self) -> Any:
        return simulation_in(self._task.env)

    def marks(self) -> list[Mark]:
        places = snapshot(self._data)["places"]
        marks = [*self._regions, *(mark for part in self._places for mark in self._place_marks(part, places))]
        placed = {part.body for part in self._places}
        for part in (part for part in self._parts if part.array in _TURNS and part.body not in placed):
            model = self._data.model
            above = places[part.body] + [0, 0, 2.5 * model.geom_rbound[model.geom_bodyid == part.body].max(initial=0)]
            handle: Any = "orientation" if self._movable[part.entries].any() else None
            pose = {"position": above, "orientation": self._orientation(part.body)}
            marks.append(Mark(f"{self._name(part)}goal", "goal", body=part.body, handle=handle, **pose))
        return marks + list(self._joint_marks(placed))

    def move_goal(self, name: str, position: Sequence[float], orientation: Sequence[float]) -> None:
        goal = self._goal.copy()
        held = next(part for part in (*self._places, *self._parts) if f"{self._name(part)}goal" == name)
        if held.array == "places":
            if self._in_wall(np.array(position)):
                return
            goal[held.entries] = position[: len(held.offset)] + held.offset
        if turn := self._turn(held.body):
            if turn.array == "yaws":
                goal[turn.entries] = Rotation.from_quat(orientation, scalar_first=True).as_euler("ZYX")[0] + turn.offset
            elif (allowed := self._movable[turn.entries] * orientation).any():  # as only w and z, for turns about z
                goal[turn.entries] = allowed / np.linalg.norm(allowed)
        self._goal = np.where(self._movable, goal, self._goal)
        self._set(self._goal)

    def at_goal(self) -> bool | None:
        """Only a sparse reward can tell."""
        if self.unknown or not self._is_sparse:
            return None
        shot = snapshot(self._data)
        achieved = np.concatenate([part.read(shot) for part in self._parts])
        reached, wanted = (self._reward.as_goals(np.array([first, achieved])) for first in (achieved, self._goal))
        met, perfect = self._reward.rewards_by_row(reached, wanted, [self._info] * 2)
        return bool(met == perfect)

    def movable_joints(self) -> list[int]:
        """The free joints, and those of a body that the goal is about and that moves on the world by itself."""
        model = self._data.model
        parents = model.body_parentid
        alone = [part.body for part in self._places if parents[part.body] == 0 and part.body not in parents]
        return [joint for joint in range(model.njnt) if is_free(model, joint) or model.jnt_bodyid[joint] in alone]

    def _watch(self, seen: Any) -> None:
        self._goal = np.array(self._task.observation_spec.parts(seen)["desired_goal"], float).ravel()

    def _name(self, part: Part) -> str:
        """What its marks' names begin with."""
        if len({one.body for one in self._parts}) == 1 and len(self._places) < 2:
            return ""
        shared = sum(one.body == part.body for one in self._places) > 1
        name = "" if shared else self._data.model.body(part.body).name
        return f"{name or f'part {self._parts.index(part) + 1}'}'s "

    def _place(self, part: Part, goal: np.ndarray) -> Any:
        return np.append(goal[part.entries] - part.offset, self._heights[part.row])[:3]

    def _turn(self, body: int) -> Part | None:
        return next((part for part in self._parts if part.body == body and part.array in _TURNS), None)

    def _orientation(self, body: int) -> Any:
        """The one that the goal asks of it."""
        turn = self._turn(body)
        wanted = self._goal[turn.entries] - turn.offset if turn else np.zeros(1)
        if len(wanted) == 4:
            return wanted / np.linalg.norm(wanted)
        return Rotation.from_rotvec([0, 0, *wanted]).as_quat(scalar_first=True)

    def _place_marks(self, part: Part, places: np.ndarray) -> Iterator[Mark]:
        model, name, goal, turn = (
            self._data.model,
            self._name(part),
            self._place(part, self._goal),
            self._turn(part.body),
        )
        handle: Any = "position" if self._movable[part.entries].any() else None
        handle = "pose" if turn and self._movable[turn.entries].any() else handle
        is_object = model.body_rootid[part.body] in model.jnt_bodyid[self.movable_joints()]
        ghost = part.body if is_object and np.allclose(places[part.row], places[part.body]) else None
        yield Mark(f"{name}goal", "goal", goal, [self._dot] * 3, "sphere", ghost, self._orientation(part.body), handle)
        if self._tolerance:
            yield Mark(f"{name}tolerance", "tolerance", goal, [2 * self._tolerance] * 3)
        if not is_object:
            yield Mark(f"{name}achieved goal", "effector", places[part.row], [self._dot / 2] * 3)

    def _region_marks(self, part: Part, starts: np.ndarray, goals: np.ndarray) -> Iterator[Mark]:
        kinds: Any = ("starts", "start", starts), ("goals", "region", goals)
        for name, role, rows in kinds:
            low, high = self._place(part, rows.min(0)), self._place(part, rows.max(0))
            if (high - low).max() > 1e-6:
                yield Mark(f"{self._name(part)}sampled {name}", role, (low + high) / 2, high - low, "box")

    def _joint_marks(self, placed: set[int]) -> Iterator[Mark]:
        """Ghosts of the links, with the joints at their goals."""
        model, parts = self._data.model, [part for part in self._parts if part.array == "joints"]
        wanted = posed(self._data)
        for part in parts:
            wanted.joint(part.row).qpos = self._goal[part.entries] - part.offset
        mujoco.mj_kinematics(model, wanted)
        for body in sorted({part.body for part in parts} - placed):
            name = f"{model.body(body).name or f'link {body}'}'s goal"
            yield Mark(name, "goal", wanted.xpos[body].tolist(), body=body, orientation=wanted.xquat[body].tolist())

    def _in_wall(self, place: np.ndarray) -> bool:
        """Whether it lies inside a fixed box."""
        data, model = self._data, self._data.model
        walls = (model.geom_type == int(mujoco.mjtGeom.mjGEOM_BOX)) & (model.body_weldid[model.geom_bodyid] == 0)
        walls &= (model.geom_contype | model.geom_conaffinity) > 0
        inside = np.einsum("gij,gi->gj", data.geom_xmat.reshape(-1, 3, 3), place - data.geom_xpos)
        return bool((walls & (np.abs(inside) <= model.geom_size + 1e-9).all(1)).any())
