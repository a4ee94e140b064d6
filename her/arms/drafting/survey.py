"""Finds what `her new` needs in a bare model: the effector, the gripper, and a square that the arm can reach."""

import itertools
import re
from typing import Any, NamedTuple

import mujoco
import numpy as np

from her.arms.model.anatomy import FREE, Anatomy, corners, is_coupled, lineage, names, solid_geoms
from her.arms.model.servos import driven_joint
from her.arms.task.scene import DOWN, pointing_down
from her.errors import InputError

_GRIPPER_WORDS = re.compile(r"grip|jaw|finger|claw|hand", re.I)
_EFFECTOR_WORDS = re.compile(r"pinch|grasp|grip|tcp|tip|tool|effector|(\b|_)ee(\b|_|$)", re.I)
_CELLS = 21  # along each side of the grid that is searched
_UPRIGHT = np.cos(np.radians(20))


def find_gripper(model: Any) -> str | None:
    """The last actuator that is named like one, or that drives a tendon or one of several fingers."""
    found = None
    for index, name in enumerate(names(model, "actuator")):
        if name and (joint := driven_joint(model, index)) is not None:
            body = int(model.jnt_bodyid[joint])
            parent = model.body_weldid[model.body_parentid[body]]
            siblings = (model.body_weldid[model.body_parentid[model.jnt_bodyid]] == parent) & (model.jnt_bodyid != body)
            words = f"{name} {model.joint(joint).name}"
            if _GRIPPER_WORDS.search(words) or model.actuator_trntype[index] or (parent and siblings.any()):
                found = name
    return found


def find_effector(model: Any, gripper: str | None) -> tuple[str, np.ndarray]:
    """A site or a body on the arm's last link, and the offset from it to the tip."""
    jaw = driven_joint(model, model.actuator(gripper).id) if gripper else None
    joints = [joint for one in range(model.nactuator) if (joint := driven_joint(model, one)) is not None]
    if jaw is not None:  # the arm is what carries the gripper
        carriers = list(lineage(model, int(model.body_parentid[model.jnt_bodyid[jaw]])))
        joints = [joint for joint in joints if model.jnt_bodyid[joint] in carriers]
    if not joints:
        raise InputError("The model has no actuated arm. Give each of its joints a position actuator.")
    last = max(joints, key=lambda joint: (len(list(lineage(model, int(model.jnt_bodyid[joint])))), joint))
    link = _last_link(model, int(model.jnt_bodyid[last]), jaw)
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    sites = [one for one in range(model.nsite) if model.body_weldid[model.site_bodyid[one]] == link]

    def likelihood(site: int) -> tuple[bool, float]:
        named = bool(_EFFECTOR_WORDS.search(model.site(site).name))
        return named, float(np.linalg.norm(data.site_xpos[site] - data.xanchor[last]))

    if sites := [site for site in sites if model.site(site).name]:
        site = max(sites, key=likelihood)
        if likelihood(site)[0] or not gripper:
            return model.site(site).name, np.zeros(3)
    geoms = solid_geoms(model, link)
    if not (model.body(link).name and len(geoms)):
        raise InputError("The arm's last link has no named site to serve as the effector. Name one with --effector.")
    points = corners(model, data, geoms) - data.xpos[link]
    direction = points.mean(0) / max(np.linalg.norm(points.mean(0)), 1e-9)
    along = points @ direction
    tip = points[along > along.max() - 0.15 * np.ptp(along)].mean(0)
    return model.body(link).name, tip @ data.xmat[link].reshape(3, 3)


def _last_link(model: Any, link: int, jaw: int | None) -> int:
    """The arm may go on past its last actuated link, through joints that a linkage moves."""
    if jaw is not None:
        return int(model.body_weldid[model.body_parentid[model.jnt_bodyid[jaw]]])
    tips = [site for site, name in enumerate(names(model, "site")) if _EFFECTOR_WORDS.search(name)]
    holders = model.body_weldid[model.site_bodyid[tips]].tolist()
    beyond = {holder for holder in holders if link in lineage(model, holder)}
    if len(beyond) == 1 or link in beyond:
        return link if link in beyond else beyond.pop()
    joints = np.flatnonzero(model.body_weldid[model.body_parentid[model.jnt_bodyid]] == link)
    if len(joints) == 1 and is_coupled(model, int(joints[0])):
        return _last_link(model, int(model.jnt_bodyid[joints[0]]), None)
    return link


class Square(NamedTuple):
    low: np.ndarray  # x and y
    high: np.ndarray
    surface: float  # its height
    has_surface: bool  # the model has one there, so that no table need be added


def find_square(anatomy: Anatomy, heights: list[float], keyframe: np.ndarray | None, largest: float) -> Square:
    """The largest level square above which the effector reaches these heights, pointing down if the arm can."""
    model, chain = anatomy.model, anatomy.chain
    data = mujoco.MjData(model)
    data.qpos = model.qpos0 if keyframe is None else keyframe
    mujoco.mj_kinematics(model, data)
    first = data.qpos[anatomy.addresses].copy()
    outward = (chain.positions(first[None])[0] - anatomy.base)[:2]
    outward = outward / np.linalg.norm(outward) if np.linalg.norm(outward) > 0.2 * anatomy.reach else np.array([1, 0])
    centre = anatomy.base[:2] + 0.5 * anatomy.reach * outward
    steps = np.linspace(-0.5, 0.5, _CELLS) * anatomy.reach
    cells = np.round(centre + np.array(list(itertools.product(steps, steps))), 3)
    surfaces = np.array([_surface(anatomy, data, cell) for cell in cells])
    has_surface = bool(np.isfinite(surfaces).any())
    if not has_surface:
        *_, root = lineage(model, anatomy.body)
        surfaces[:] = data.xpos[root, 2]
    level = surfaces[np.isfinite(surfaces)]
    surface = float(np.round(np.median(level), 4))
    good = np.abs(surfaces - surface) < 1e-3

    tool = anatomy.tool_direction()
    ready = pointing_down(anatomy, np.append(centre, surface + heights[-1]), None if keyframe is None else first)
    upright = np.ones_like(good)
    for height in heights:
        points = np.column_stack([cells, np.full(len(cells), surface + height)])
        poses = chain.solve(np.tile(ready, (len(cells), 1)), points, (tool[None], DOWN), steps=20)
        positions, axes, _ = chain.linearised(poses)
        good &= np.linalg.norm(positions - points, axis=1) < 0.01 * anatomy.reach
        good &= [not _collides(anatomy, data, pose) for pose in poses]
        upright &= axes @ tool @ DOWN[0] > (_UPRIGHT if height == heights[0] else 0.5)
    most = int(largest / (steps[1] - steps[0]))
    for allowed, fewest in ((good & upright, 4), (good, 2)):
        grid = allowed.reshape(_CELLS, _CELLS)
        for side in range(max(most, fewest), fewest - 1, -1):
            fits = np.argwhere(np.lib.stride_tricks.sliding_window_view(grid, (side + 1, side + 1)).all((2, 3)))
            if len(fits):
                row, column = fits[np.abs(fits + side / 2 - _CELLS // 2).sum(1).argmin()]
                low, high = (cells[(row + more) * _CELLS + column + more] for more in (0, side))
                return Square(low, high, surface, has_surface)
    raise InputError(
        f"The effector reaches no free patch of the surface at a height of {surface:g} m. Check --effector, or write "
        "the regions yourself, as docs/guides/robot.md shows."
    )


def _surface(anatomy: Anatomy, data: Any, place: np.ndarray) -> float:
    """The height of the fixed geom that an object would rest on there, or NaN."""
    model = anatomy.model
    *_, root = lineage(model, anatomy.body)
    start = np.append(place, anatomy.base[2] + 0.3 * anatomy.reach)
    heights = [np.nan]
    for geom in np.flatnonzero((model.body_weldid[model.geom_bodyid] == 0) & (model.geom_contype > 0)):
        if model.geom_type[geom] == int(mujoco.mjtGeom.mjGEOM_MESH):
            distance = mujoco.mj_rayMesh(model, data, geom, start, DOWN[0])
        else:
            shape = data.geom_xpos[geom], data.geom_xmat[geom], model.geom_size[geom]
            distance = mujoco.mju_rayGeom(*shape, start, DOWN[0], model.geom_type[geom])
        # A floor far below the arm is out of its reach, and the arm's own base is no table.
        if 0 <= distance < 0.8 * anatomy.reach and model.geom_bodyid[geom] != root:
            heights.append(start[2] - distance)
    return float(np.fmax.reduce(heights))


def _collides(anatomy: Anatomy, data: Any, pose: np.ndarray) -> bool:
    """Whether a link other than the hand lies well inside another link or a fixed geom."""
    model = anatomy.model
    data.qpos[anatomy.addresses] = pose
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    loose = model.jnt_bodyid[model.jnt_type == FREE]
    for bodies in model.geom_bodyid[data.contact.geom[data.contact.dist < -0.01 * anatomy.reach]]:
        only_hand = all(anatomy.hand in lineage(model, int(body)) or model.body_weldid[body] == 0 for body in bodies)
        if not (only_hand or np.isin(model.body_rootid[bodies], loose).any()):
            return True
    return False
