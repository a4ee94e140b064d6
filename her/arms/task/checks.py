"""Tries a task file before anything trains on it."""

import collections
import copy
import itertools

import mujoco
import numpy as np

from her.arms.model.mjcf import Mjcf, simulating
from her.arms.task.scene import Scene
from her.arms.task.simulator import ArmSimulator
from her.arms.task.task_file import TaskFile
from her.errors import InputError
from her.formats import limits

_TRIAL_EPISODES, _TRIAL_STEPS = 2, 20
_PLACINGS, _MOST_DRAWS = 20, 4000  # at this rate or above, a reset that gives up is rarer than one in a billion
_FALLING_SECONDS = 0.6


def checked_scene(mjcf: Mjcf, task: TaskFile, new: frozenset[str]) -> Scene:
    """Only the `new` keys are held to the limits. A run must go on opening with the values that it has trained on."""
    with simulating(task.model):
        _require_within_limits(task, mjcf.spec().option.timestep, new)
        scene = Scene(mjcf, task)
        simulator = ArmSimulator(scene, _TRIAL_EPISODES)
        _require_stable(simulator)
        if task.object and new & {"object", "table"}:
            _require_room(simulator)
            _require_goals_on_a_surface(scene)
    return scene


def _require_within_limits(task: TaskFile, timestep: float, new: frozenset[str]) -> None:
    if "horizon" in new and task.horizon > limits.HORIZON:
        raise InputError(f"horizon is {task.horizon:,} actions, and the limit is {limits.HORIZON:,}. Lower it.")
    steps = round(task.period / timestep) if timestep >= limits.SHORTEST_TIMESTEP else 1
    if new & {"period", "horizon"} and (steps > limits.PERIOD_STEPS or steps * task.horizon > limits.EPISODE_STEPS):
        raise InputError(
            f"A period takes {steps:,} steps of physics and an episode {steps * task.horizon:,}, and the limits are "
            f"{limits.PERIOD_STEPS:,} and {limits.EPISODE_STEPS:,}. Lower period or horizon, or lengthen the timestep."
        )
    if "joint_speed" in new and task.joint_speed > limits.JOINT_SPEED:
        raise InputError(
            f"joint_speed is {task.joint_speed:g}, and the limit is {limits.JOINT_SPEED}. It seems to be in degrees. "
            f"Give radians a second: {task.joint_speed:g} degrees are {np.radians(task.joint_speed):.2g}."
        )
    if "delay" in new and task.randomise.delay[0] >= task.horizon:
        raise InputError(
            f"With a delay of {task.randomise.delay[0]} periods, no action arrives within the horizon of "
            f"{task.horizon}. Give the delay in periods of {task.period:g} s, not in milliseconds."
        )


def _require_stable(simulator: ArmSimulator) -> None:
    scene, task = simulator.scene, simulator.scene.task
    rows = np.arange(_TRIAL_EPISODES)
    first = simulator.reset(rows.tolist())["achieved_goal"]
    rng = np.random.default_rng(0)
    for number in range(_TRIAL_STEPS):
        # The arm waits at first, to show whether the objects stay where they were put.
        actions = rng.uniform(-1, 1, (len(rows), simulator.control.action_size)) * (number > _TRIAL_STEPS // 2)
        achieved = simulator.step(actions, rows).observations["achieved_goal"]
        if simulator.blew_up or any(map(simulator.unstable, rows.tolist())):
            raise InputError(
                f"The simulation of {task.model} blows up. Shorten its timestep, lower its actuators' gains, or give "
                'it <option integrator="implicitfast"/>.'
            )
        fallen = (first - achieved)[:, 2::3].max(0) > 2 * scene.size + 10 * task.randomise.noise + task.tolerance
        if task.object and number == _TRIAL_STEPS // 2 and fallen.any():
            raise InputError(
                f"{task.object[fallen.argmax()].name} falls from its start. Lower its region on to a surface, or add "
                "a table with a line such as table = 0.0."
            )


def _require_room(simulator: ArmSimulator) -> None:
    simulator.reset([0])
    faults: collections.Counter[str] = collections.Counter()
    for draws in range(1, _MOST_DRAWS + 1):
        if isinstance(outcome := simulator.try_placing(simulator.copies[0]), str):
            faults[outcome] += 1
        elif draws - faults.total() == _PLACINGS:
            return
    raise InputError(f"Too few draws give a start that can be used. {faults.most_common(1)[0][0]}")


def _require_goals_on_a_surface(scene: Scene) -> None:
    """Drops each object at the corners of its goal region, with the arm out of the way, to see where it rests."""
    task, model = scene.task, copy.copy(scene.model)
    on_arm = model.body_rootid[model.geom_bodyid] == model.body_rootid[scene.anatomy.body]
    on_arm &= model.body_weldid[model.geom_bodyid] > 0
    model.geom_contype[on_arm] = model.geom_conaffinity[on_arm] = 0
    data = mujoco.MjData(model)
    for one, address in zip(task.object, scene.object_addresses, strict=True):
        if not one.goal:
            continue
        low, high = np.array(one.goal)
        inward = np.minimum(task.tolerance, (high - low)[:2] / 2)
        sides = np.ptp(scene.extents[one.name], axis=0)
        for x, y in itertools.product(*zip(low[:2] + inward, high[:2] - inward, strict=True)):
            mujoco.mj_resetData(model, data)
            data.qpos, data.ctrl = scene.start, scene.start_targets
            data.qpos[scene.object_addresses + 2] += 100 + np.arange(len(task.object))
            data.qpos[address : address + 3] = x, y, max(low[2], one.start[1][2])
            mujoco.mj_step(model, data, round(_FALLING_SECONDS / model.opt.timestep))
            rest = data.qpos[address + 2]
            if np.linalg.norm(data.qpos[address : address + 2] - [x, y]) > scene.size and rest > low[2] - sides.max():
                continue  # an obstacle threw it aside, or it rolled, so this says nothing of the surface
            # A box that is tipped over rests lower or higher.
            allowed = task.tolerance + np.ptp(sides) / 2
            if rest - low[2] > allowed or (high[2] - rest > allowed and not scene.layout.gripper):
                found = "falls" if low[2] - rest > 1 else f"rests at a height of {rest:.3f} m"
                raise InputError(
                    f"{one.name}'s goal lies off the table by more than the tolerance: at x = {x:.3f}, y = {y:.3f}, it "
                    f"{found}. Move the region on to the table, at the height at which {one.name} rests."
                )
