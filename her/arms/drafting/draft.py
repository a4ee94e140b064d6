"""Drafts a task file for a published model, and proves it with a script before it is written."""

import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from her.arms.drafting import scripts
from her.arms.drafting.plan import LIFTS, Plan, fitting_size, motion
from her.arms.drafting.request import Request
from her.arms.drafting.rig import Rig
from her.arms.drafting.writing import written
from her.arms.model.anatomy import extent, free_bodies, solid_geoms
from her.arms.model.mjcf import Mjcf
from her.arms.task.props import with_meshes
from her.arms.task.scene import Scene
from her.arms.task.task_file import DEFAULTS, TaskFile
from her.errors import InputError

_EPISODES, _NEEDED = 16, 12
_OBJECTS = {"reach": 0, "open": 0, "stack": 2}  # that a job needs, where that is not one
_JOBS = {
    "reach": "reached its goal",
    "push": "pushed one object to its goal",
    "pick": "carried one object to its goal",
    "stack": "stacked one object and let go",
    "place": "put one object in and let go",
    "open": "moved the joint to its goal",
}
_GAPS = (2.5, 2, 1.5)  # between the open fingers, in object sizes
_SHIFTS = (-0.5, -0.25, 0, 0.25, 0.5)  # of the grasp point across the fingers, likewise


class Draft(NamedTuple):
    text: str
    choices: list[str]  # to tell the user


def draft(request: Request, out: Path, progress: Callable[[str], None]) -> Draft:
    kind = request.kind
    count = request.objects or _OBJECTS.get(kind, 1)
    progress(f"Reading {request.model} and measuring its arm.")
    rig = Rig(Mjcf.read(request.model), str(request.model), request.effector, request.gripper)
    _require_hand(rig, motion(rig, kind))
    plan, outcome = _proved(rig, request, count, progress)
    # A slow arm gets longer episodes.
    plan.horizon = max(plan.horizon, 25 * int(np.ceil(1.2 * np.median(outcome.periods[outcome.solved]) / 25)))
    table = plan.table(kind, count)
    for own, key, path in ((table, "model", request.model), (next(iter(table["object"]), {}), "mesh", request.mesh)):
        own |= {key: Path(os.path.relpath(path.resolve(), out.resolve().parent)).as_posix()} if path else {}
    proof = f"A script {_JOBS[kind]} in {outcome.solved.sum()} of {_EPISODES} episodes."
    proof += " It took no account of the yaw." * request.pose
    return Draft(written(kind, table, proof), [*_choices(plan, table), *rig.notes, proof])


def _proved(rig: Rig, request: Request, count: int, progress: Callable[[str], None]) -> tuple[Plan, scripts.Outcome]:
    """The first plan that the script solves."""
    failures: list[scripts.Outcome] = []
    kind = motion(rig, request.kind)
    for size, own, scale in _options(rig, kind, 0 if request.mesh else count):
        things = f" for {', '.join(own)}" if own else f" for a box of {size:g} m" * bool(count and not request.mesh)
        progress(f"Looking for a region{things}.")
        try:
            plan = Plan(rig, request, size, own, scale)
            # A script can allow for an arm that sags past the object's side, but a policy hardly learns to.
            rig.require_following(plan.tour(), plan.offset, plan.width / 2)
            if kind in LIFTS:
                progress("Trying grasps.")
                _search_grasp(plan)
            progress(f"Playing {_EPISODES} episodes by script.")
            outcome = _play(plan)
        except InputError:
            if own or failures:  # a plain box is still to come, or has already shown a likelier cause
                continue
            raise
        if outcome.solved.sum() >= _NEEDED:
            return plan, outcome
        progress(f"It solved {outcome.solved.sum()}, and {_NEEDED} are needed.")
        failures.append(outcome)
    raise InputError(_refusal(rig, kind, max(failures, key=lambda one: one.solved.sum())))


def _require_hand(rig: Rig, kind: str) -> None:
    hand = rig.model.body(rig.arm.hand).name
    if kind != "reach" and not len(rig.hand.outline):
        raise InputError(
            f"Nothing on the arm's last link, {hand}, collides, so it cannot {kind}. Give it a geom that does."
        )
    if kind in LIFTS and not rig.arm.fingers:
        raise InputError(
            f"{kind} needs a gripper, and nothing opens and closes on {hand}. Name a finger's joint with --gripper, or "
            "use `her new push`."
        )
    if kind in LIFTS and rig.hand.width < 0.005:
        raise InputError(
            f"The joints {rig.finger_names} part the fingertips by only {1000 * rig.hand.width:.1f} mm. Give each "
            "finger a range, and a geom that collides."
        )


def _options(rig: Rig, kind: str, count: int) -> Iterator[tuple[float, list[str], float]]:
    """The arguments of the plans to try in turn, beginning with what changes the model least."""
    size = fitting_size(rig, kind)

    def suits(name: str) -> bool:
        if not len(solid_geoms(rig.model, rig.model.body(name).id)):
            return False
        sides = np.ptp(extent(rig.model, name), axis=0)
        if not _moves_freely(rig.model, name, sides):
            rig.notes.append(
                f"{name} is not used, since its inertia or its joint's friction is that of no real object."
            )
            return False
        return bool(sides.max() < 3 * size and (kind not in LIFTS or sides[:2].min() < 0.8 * rig.hand.width))

    if own := [name for name in free_bodies(rig.model) if suits(name)][:count]:
        yield size, own, 1
    yield size, [], 1
    if count:
        yield round(size * (0.75 if kind in LIFTS else 1.4), 3), [], 0.7
    if rig.replace_servos():
        if kind in LIFTS:
            rig.replace_finger_servos()
        yield size, [], 0.7


def _moves_freely(model: Any, name: str, sides: np.ndarray) -> bool:
    """A body that resists turning hangs on an edge when it is pushed, and jams the effector."""
    body = model.body(name)
    dofs = slice(body.dofadr[0], body.dofadr[0] + 6)
    inertia = body.inertia.max() + model.dof_armature[dofs].max()
    return bool(inertia <= body.subtreemass[0] * sides @ sides and not model.dof_frictionloss[dofs].any())


def _scene(plan: Plan, table: dict[str, Any]) -> Scene:
    task = TaskFile.checked(table, plan.rig.name)
    return Scene(with_meshes(plan.rig.mjcf, task.object, Path()), task)


def _search_grasp(plan: Plan) -> None:
    """Takes the opening that lifts from the most places between the fingers, and the middle of those places."""
    hand, size = plan.rig.hand, plan.width
    gaps = _GAPS[-1:] if plan.joint else _GAPS  # a handle stands close to its drawer or its door
    openings = list(dict.fromkeys(round(hand.opening(gap * size), 2) for gap in gaps))
    plan.opening = openings[0]
    # Control that is not gentle comes down wherever it is told to, on an object that lies square to the fingers.
    table: dict[str, Any] = plan.table("pick", 1) | {"arm_start": "ready", "grip_force": 10, "randomise": {}}
    (one,) = table["object"]
    block = {"size": [size, size, plan.height], "mesh": None} if "mesh" in one else {}
    scene = _scene(plan, table | {"object": [one | block | {"start_yaw": None, "goal_yaw": None}]})
    trials = np.array(list(itertools.product(openings, _SHIFTS)))
    script = scripts.Pick(scene, [0] * len(trials))
    axes = scene.anatomy.chain.linearised(np.array([scene.layout.ready]))[1][0]
    script.openings, script.shifts = trials[:, 0] / plan.opening, size * trials[:, 1:] * (axes @ plan.across)
    script.goal[:] = script.seen["achieved_goal"] + [0, 0, plan.lift]
    lifted = script.play(seconds=4).solved.reshape(len(openings), -1)
    if lifted.any():
        best = lifted.sum(1).argmax()
        plan.opening = openings[best]
        plan.offset = plan.offset + size * np.mean(_SHIFTS, where=lifted[best]) * plan.across


def _play(plan: Plan) -> scripts.Outcome:
    """With one object that moves, since a script that can move one can move each."""
    kind = plan.request.kind
    table = DEFAULTS | plan.table(kind, _OBJECTS.get(kind, 1))
    table["period"] = 0.05  # a script steers better with short steps
    scene = _scene(plan, table | {"object": [one | {"goal_yaw": None} for one in table["object"]]})
    if plan.kind in LIFTS and plan.any_yaw and table["object"] and not scene.layout.wrist:
        plan.any_yaw = False
        return _play(plan)
    if plan.kind == "push":
        return (scripts.PushLevel if scene.layout.level else scripts.Push)(scene, list(range(_EPISODES))).play()
    script = {"reach": scripts.Reach, "pick": scripts.Pick, "open": scripts.Open}.get(kind, scripts.Place)
    return script(scene, list(range(_EPISODES))).play()


def _refusal(rig: Rig, kind: str, best: scripts.Outcome) -> str:
    text = f"A script solves only {best.solved.sum()} of {_EPISODES} episodes, and {_NEEDED} are needed."
    for (first, second), _ in best.hits.most_common(1):
        text += f" In its failures, {first} touches {second}."
    if kind in LIFTS:
        return f"{text} The fingers on {rig.finger_names} do not hold the object. Give them more force or friction."
    hand = rig.model.body(rig.arm.hand).name
    return f"{text} Give {hand} a narrow tip that collides, and clear what is in its way."


def _choices(plan: Plan, table: dict[str, Any]) -> list[str]:
    gripper = " and ".join(one["actuator"] for one in table.get("fingers", ()))
    low, high = np.array(plan.region(0, 0))[:, :2].tolist()
    choices = [
        f"The effector is {table['effector']}, and "
        + (f"the gripper is {gripper}." if gripper else "it has no gripper."),
        f"The region is x from {low[0]} to {high[0]} m, and y from {low[1]} to {high[1]} m.",
    ]
    choices += [f"A table is added, at a height of {table['table']:g} m."] if "table" in table else []
    choices += [f"The joint {one['name']} is held at {one['handle']}." for one in table["joint"]]
    for one in table["object"]:
        added = f"A {one.get('shape', 'box')} named {one['name']} is added, {np.max(one.get('size', 0)):g} m wide."
        choices.append(added if "size" in one else f"The object is {one['name']}.")
    return choices
