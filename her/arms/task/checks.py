"""Tries a task file before anything trains on it."""

import collections
import copy
import itertools
from typing import Any

import mujoco
import numpy as np

from her.arms.model.mjcf import Mjcf, simulating
from her.arms.task.conduct import Contacts
from her.arms.task.goals import turned, yaws
from her.arms.task.placing import turn_by
from her.arms.task.scene import Scene
from her.arms.task.simulator import ArmSimulator
from her.arms.task.task_file import TaskFile
from her.errors import InputError
from her.formats import limits

_TRIAL_EPISODES, _TRIAL_STEPS = 2, 20
_PLACINGS, _MOST_DRAWS = 20, 4000  # at this rate or above, a reset that gives up is rarer than one in a billion
_FALLING_SECONDS = 0.6
_OUT_OF_MEMORY = (mujoco.mjtWarning.mjWARN_CONTACTFULL, mujoco.mjtWarning.mjWARN_CNSTRFULL)


def checked_scene(mjcf: Mjcf, task: TaskFile, new: frozenset[str]) -> Scene:
    """Only the `new` keys are held to the limits. A run must go on opening with the values that it has trained on."""
    with simulating(task.model):
        _require_within_limits(task, mjcf.spec().option.timestep, new)
        scene = Scene(mjcf, task)
        simulator = ArmSimulator(scene, _TRIAL_EPISODES)
        _require_stable(simulator)
        if new & {"object", "joint", "table", "avoid"}:
            _require_room(simulator)
            _require_goals_on_a_surface(scene)
            _require_fitting_seats(scene)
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
    for key, what in (("delay", "action"), ("lag", "reading")):
        if key in new and (least := getattr(task.randomise, key)[0]) >= task.horizon:
            raise InputError(
                f"With a {key} of {least} periods, no {what} arrives within the horizon of "
                f"{task.horizon}. Give the {key} in periods of {task.period:g} s, not in milliseconds."
            )


def _require_stable(simulator: ArmSimulator) -> None:
    scene, task = simulator.scene, simulator.scene.task
    rows = np.arange(_TRIAL_EPISODES)
    simulator.reset(rows.tolist())
    first = simulator.poses(rows)
    rng = np.random.default_rng(0)
    for number in range(_TRIAL_STEPS):
        # The arm waits at first, to show whether the objects stay where they were put.
        actions = rng.uniform(-1, 1, (len(rows), simulator.control.action_size)) * (number > _TRIAL_STEPS // 2)
        simulator.step(actions, rows)
        if simulator.blew_up or any(map(simulator.unstable, rows.tolist())):
            raise InputError(
                f"The simulation of {task.model} blows up. Shorten its timestep, lower its actuators' gains, or give "
                'it <option integrator="implicitfast"/>.'
            )
        fallen = (first - simulator.poses(rows))[:, : len(task.object), 2].max(0) > 2 * scene.size + task.tolerance
        if task.object and number == _TRIAL_STEPS // 2 and fallen.any():
            if any(one.data.warning[kind].number for one in simulator.copies for kind in _OUT_OF_MEMORY):
                raise InputError(f"{task.model} has too little memory for its contacts. Remove its <size> element.")
            raise InputError(
                f"{task.object[fallen.argmax()].name} falls from its start. Lower its region on to a surface, or add "
                "a table with a line such as table = 0.0."
            )


def _require_room(simulator: ArmSimulator) -> None:
    simulator.reset([0])
    faults: collections.Counter[str] = collections.Counter()
    for draws in range(1, _MOST_DRAWS + 1):
        if isinstance(outcome := simulator.placing.try_placing(simulator.copies[0].data, simulator.copies[0].rng), str):
            faults[outcome] += 1
        elif draws - faults.total() == _PLACINGS:
            return
    raise InputError(f"Too few draws give a start that can be used. {faults.most_common(1)[0][0]}")


def _require_goals_on_a_surface(scene: Scene) -> None:
    """Drops each object at the corners of its goal region, with the arm out of the way, to see where it rests."""
    task, model = scene.task, _without_arm(scene)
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
            if np.isin(data.contact.geom, scene.things.obstacles).any():
                continue  # no goal is drawn there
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


def _require_fitting_seats(scene: Scene) -> None:
    """Lowers each object into its seat from above, with any drawer at its goal, to see that it gets there and stays."""
    task, layout, model = scene.task, scene.layout, _without_arm(scene)
    data = mujoco.MjData(model)
    for one, address in zip(task.object, scene.object_addresses, strict=True):
        if not (seat := layout.seats.get(one.name)):
            continue
        mujoco.mj_resetData(model, data)
        data.qpos, data.ctrl = scene.start, scene.start_targets
        for number, other in enumerate(task.object):
            own = data.qpos[scene.object_addresses[number] :][:3]
            own[:] = np.mean(other.start, 0) + [0, 0, 100 + number] * np.array(other.name != seat.carrier)
        for joint in task.joint:
            data.joint(joint.name).qpos = np.mean(joint.goal or joint.start)
        carrier = scene.poses(data.qpos[None])[0, layout.things.index(seat.carrier)] if seat.carrier else np.eye(7)[3]
        spot, body = carrier[:3] + turned(seat.point, yaws(carrier[3:])), model.body(one.name).id
        if one.goal_yaw:
            turn_by(
                data.qpos[address + 3 : address + 7], np.mean(one.goal_yaw) - yaws(data.qpos[address + 3 : address + 7])
            )
        for height in np.linspace(scene.carry_heights[one.name], spot[2] + 0.1 * scene.height, 12):
            data.qpos[address : address + 3] = *spot[:2], height
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            for pair in model.geom_bodyid[data.contact.geom[data.contact.dist < -5e-4]]:
                if body in model.body_rootid[pair] and one.inside:
                    other = model.body(pair[model.body_rootid[pair] != body][0]).name
                    raise InputError(
                        f"{one.name} does not fit inside {one.seat}: on its way down it hits {other}. Use a smaller "
                        "object, or give a drawer a goal at which it is open. MuJoCo fills in the hollow of a model's "
                        "mesh, so give such a container as an [[object]] with a mesh."
                    )
        mujoco.mj_step(model, data, round(_FALLING_SECONDS / model.opt.timestep))
        x, y, z = data.qpos[address : address + 3] - spot
        if np.hypot(x, y) > max(seat.radii) or abs(z) > seat.headroom:
            raise InputError(
                f"{one.name} does not stay {'inside' if one.inside else 'on'} {one.seat} when it is let go there. "
                f"Give {one.seat} a level floor that is wide enough for it."
            )


def _without_arm(scene: Scene) -> Any:
    model = copy.copy(scene.model)
    arm = Contacts(scene).arm
    model.geom_contype[arm] = model.geom_conaffinity[arm] = 0
    return model
