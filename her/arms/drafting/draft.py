"""Drafts a task file for a published model, and proves it with a script before it is written."""

import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from her.arms.drafting import scripts
from her.arms.drafting.plan import LIFTS, Plan, fitting_size
from her.arms.drafting.rig import Rig
from her.arms.drafting.writing import written
from her.arms.model.anatomy import extent, free_bodies, solid_geoms
from her.arms.model.mjcf import Mjcf
from her.arms.task.scene import Scene
from her.arms.task.task_file import TaskFile
from her.errors import InputError

_EPISODES, _NEEDED = 16, 12
_GAPS = (2.5, 2, 1.5)  # between the open fingers, in object sizes
_SHIFTS = (-0.5, -0.25, 0, 0.25, 0.5)  # of the grasp point across the fingers, likewise


class Request(NamedTuple):
    kind: str
    model: Path
    effector: str | None = None
    gripper: str | None = None
    objects: int | None = None


class Draft(NamedTuple):
    text: str
    choices: list[str]  # to tell the user


def draft(request: Request, out: Path, progress: Callable[[str], None]) -> Draft:
    kind = request.kind
    count = request.objects or {"reach": 0, "stack": 2}.get(kind, 1)
    progress(f"Reading {request.model} and measuring its arm.")
    rig = Rig(Mjcf.read(request.model), str(request.model), request.effector, request.gripper)
    _require_hand(rig, kind)
    plan, outcome = _proved(rig, kind, count, progress)
    # A slow arm gets longer episodes.
    plan.horizon = max(plan.horizon, 25 * int(np.ceil(1.2 * np.median(outcome.periods[outcome.solved]) / 25)))
    table = plan.table(kind, count)
    table["model"] = Path(os.path.relpath(request.model.resolve(), out.resolve().parent)).as_posix()
    job = {"reach": "reached its goal", "push": "pushed one object to its goal"}.get(
        kind, "carried one object to its goal"
    )
    proof = f"A script {job} in {outcome.solved.sum()} of {_EPISODES} episodes."
    return Draft(written(kind, table, proof), [*_choices(plan, table), *rig.notes, proof])


def _proved(rig: Rig, kind: str, count: int, progress: Callable[[str], None]) -> tuple[Plan, scripts.Outcome]:
    """The first plan that the script solves."""
    failures: list[scripts.Outcome] = []
    for size, own, scale in _options(rig, kind, count):
        things = f" for {', '.join(own)}" if own else f" for a box of {size:g} m" * bool(count)
        progress(f"Looking for a region{things}.")
        try:
            plan = Plan(rig, kind, size, own, scale)
            # A script can allow for an arm that sags past the object's side, but a policy hardly learns to.
            rig.require_following(plan.tour(), plan.offset, plan.size / 2)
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


def _scene(plan: Plan, **changes: Any) -> Scene:
    """With one object, since a script that can move one can move each."""
    kind = "pick" if plan.kind in LIFTS else plan.kind
    table = plan.table(kind, int(kind != "reach")) | {"arm_start": "ready"} | changes
    return Scene(plan.rig.mjcf, TaskFile.checked(table, plan.rig.name))


def _search_grasp(plan: Plan) -> None:
    """Takes the opening that lifts from the most places between the fingers, and the middle of those places."""
    hand, size = plan.rig.hand, plan.size
    openings = list(dict.fromkeys(round(hand.opening(gap * size), 2) for gap in _GAPS))
    plan.opening = openings[0]
    scene = _scene(plan, randomise={})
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
    scene, seeds = _scene(plan), list(range(_EPISODES))
    if plan.kind == "push":
        return scripts.Push(scene, seeds, plan.rig.hand.tip(plan.size)[1]).play()
    return (scripts.Reach if plan.kind == "reach" else scripts.Pick)(scene, seeds).play()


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
    return choices + [
        f"A box named {one['name']} is added, {one['size']:g} m wide."
        if "size" in one
        else f"The object is {one['name']}."
        for one in table["object"]
    ]
