"""Finds an arm and its fingers in a bare model, from how its links are joined and how they move."""

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np
from scipy.spatial import KDTree

from her.arms.model import servos
from her.arms.model.anatomy import BALL, FREE, PLAY, lineage, names, require_name, solid_geoms
from her.arms.model.resting import outline
from her.errors import InputError

SLIDE = int(mujoco.mjtJoint.mjJNT_SLIDE)
_EFFECTOR_WORDS = re.compile(r"pinch|grasp|grip|tcp|tip|tool|effector|(\b|_)ee(\b|_|$)", re.I)
_MOST_POINTS = 1000  # of one geom
_BALL = np.array([one for one in itertools.product((-1, -0.4, 0, 0.4, 1), repeat=3) if np.abs(one).max() == 1])
_BALL /= np.linalg.norm(_BALL, axis=1, keepdims=True)


class Arm(NamedTuple):
    """A link is a body with joints, and all that is fixed to it."""

    links: list[int]  # from the base to the hand
    fingers: list[int]  # the first link of each

    @property
    def hand(self) -> int:
        return self.links[-1]


def links_of(model: Any) -> np.ndarray:
    """For each body, its link, or 0 if it is fixed in the world."""
    links = np.zeros(model.nbody, int)
    for body in range(1, model.nbody):
        links[body] = body if model.body_jntnum[body] else links[model.body_parentid[body]]
    return links


def carried(model: Any, roots: list[int]) -> list[int]:
    """These bodies, and all that they carry."""
    return [body for body in range(model.nbody) if set(roots) & set(lineage(model, body))]


def joints_of(model: Any, bodies: list[int]) -> list[int]:
    """Without those that are only play."""
    driven = {joint for one in range(model.nactuator) for joint in servos.driven_joints(model, one)}
    play = model.jnt_limited & (np.ptp(model.jnt_range, axis=1) < PLAY) & (model.jnt_type != SLIDE)
    return [one for one in np.flatnonzero(np.isin(model.jnt_bodyid, bodies)).tolist() if one in driven or not play[one]]


def surface(model: Any, data: Any, geoms: np.ndarray) -> np.ndarray:
    """Points on the geoms, in the world."""
    clouds = [np.empty((0, 3))]
    for geom in geoms:
        points, radius = outline(model, geom)
        points = (points[:, None] + radius * _BALL).reshape(-1, 3) if radius else points
        points = points[:: 1 + len(points) // _MOST_POINTS]
        clouds.append(data.geom_xpos[geom] + points @ data.geom_xmat[geom].reshape(3, 3).T)
    return np.concatenate(clouds)


def own_geoms(model: Any, link: int) -> np.ndarray:
    """Those of the link itself that collide."""
    geoms = solid_geoms(model, link)
    return geoms[links_of(model)[model.geom_bodyid[geoms]] == link]


def find_arms(model: Any) -> list[Arm]:
    """Every chain of links from the world to an end or to a hand, the likeliest arm first. A door is one too."""
    data, links = mujoco.MjData(model), links_of(model)
    mujoco.mj_kinematics(model, data)
    below: dict[int, list[int]] = {link: [] for link in links.tolist()}
    for link in list(below)[1:]:
        below[links[model.body_parentid[link]]].append(link)

    def anchor(link: int) -> np.ndarray:
        return data.xanchor[model.body_jntadr[link]]

    def length(path: list[int]) -> float:
        slides = np.isin(model.jnt_bodyid, path[:-1]) & (model.jnt_type == SLIDE)
        between = np.linalg.norm(np.diff([anchor(link) for link in path], axis=0), axis=1)
        return float(between.sum() + np.ptp(model.jnt_range[slides], axis=1).sum())

    def ends(path: list[int]) -> Iterator[list[int]]:
        stack = [path]
        while stack:
            path = stack.pop()
            stack += [[*path, link] for link in reversed(below[path[-1]])]
            if not below[path[-1]]:
                yield path

    def arm_along(path: list[int]) -> Arm:
        for count in range(2, len(path)):
            fingers = below[path[count - 1]]
            # Branches that are short beside what carries them are fingers. Long ones are arms on a torso.
            if len(fingers) > 1 and max(length(end) for one in fingers for end in ends([one])) < 0.4 * length(
                path[: count + 1]
            ):
                return Arm(path[:count], fingers)
        if len(path) > 3 and _pinches(model, path[-2], path[-1]):
            return Arm(path[:-1], path[-1:])
        return Arm(path, [])

    def likelihood(arm: Arm) -> tuple[bool, bool, bool, int]:
        count = len(joints_of(model, arm.links))
        return count > 2, bool(arm.fingers), bool(_named_sites(model, arm.hand)), count

    arms = {(arm := arm_along(path)).hand: arm for link in below[0] for path in ends([link])}
    moving = [arm for arm in arms.values() if (model.jnt_type[joints_of(model, arm.links)] != FREE).any()]
    return sorted(moving, key=likelihood, reverse=True)


def _pinches(model: Any, palm: int, jaw: int) -> bool:
    """Whether the last link is a jaw, and no wrist: its tip meets a finger that the link before it holds out."""
    joint, data = model.joint(model.body_jntadr[jaw]), mujoco.MjData(model)
    moving, fixed = solid_geoms(model, jaw), own_geoms(model, palm)
    if not (joint.limited[0] and len(moving) and len(fixed)):
        return False
    mujoco.mj_kinematics(model, data)
    wrist, pivot = data.xanchor[model.body_jntadr[palm]].copy(), data.xanchor[joint.id].copy()
    finger = KDTree(surface(model, data, fixed))
    spans = np.linalg.norm(surface(model, data, moving) - (wrist if joint.type[0] == SLIDE else pivot), axis=1)
    tips = []
    for position in np.linspace(joint.range[0], joint.range[1], 9):
        data.qpos[joint.qposadr] = position
        mujoco.mj_kinematics(model, data)
        tips.append(surface(model, data, moving)[spans > 0.9 * spans.max()].mean(0))
    gaps = finger.query(tips)[0]
    closed = tips[gaps.argmin()]
    ahead = np.linalg.norm(closed - wrist) > np.linalg.norm(pivot - wrist)
    # A jaw closes at one end of its range. A wrist would pass by in the middle.
    return bool(ahead and gaps.argmin() not in (3, 4, 5) and gaps.min() < 0.3 * min(gaps.max(), spans.max()))


def _named_sites(model: Any, link: int) -> list[str]:
    own = links_of(model)[model.site_bodyid] == link
    return [name for name in itertools.compress(names(model, "site"), own) if _EFFECTOR_WORDS.search(name)]


def choose_arm(model: Any, arms: list[Arm], effector: str | None, gripper: str | None) -> tuple[Arm, str]:
    """The arm that holds the parts that the user named, and its effector."""
    links, sites = links_of(model), names(model, "site")

    def path(link: int) -> list[int]:
        return [body for body in lineage(model, link) if links[body] == body][::-1]

    arm = arms[0] if arms else Arm([], [])
    if gripper:
        actuators = names(model, "actuator")
        require_name(gripper, actuators + [model.joint(one).name for one in range(model.njnt)], "actuator or joint")
        joint = (
            servos.driven_joint(model, actuators.index(gripper)) if gripper in actuators else model.joint(gripper).id
        )
        if joint is None:
            raise InputError(f"The gripper {gripper} drives no joint. Name a finger's joint with --gripper.")
        finger = int(model.jnt_bodyid[joint])
        arm = next((one for one in arms if finger in carried(model, one.fingers)), Arm(path(finger)[:-1], [finger]))
    if effector:
        require_name(effector, sites + names(model, "body"), "site or body")
        link = int(links[model.site(effector).bodyid[0] if effector in sites else model.body(effector).id])
        holders = (one for one in (arm, *arms) if one.links and link in (one.hand, *carried(model, one.fingers)))
        arm = next(holders, Arm(path(link), []))
        if link in arm.fingers and len(arm.fingers) == 1 and not gripper:  # so that link is no jaw
            arm = Arm(path(link), [])
        effector = effector if not arm.links or link == arm.hand else None  # a point on a finger would move with it
    if not arm.links:
        raise InputError(
            f"No joint moves {effector or gripper}. Name a part at the end of the arm, or leave the option out."
            if effector or gripper
            else "The model has no hinge or slide, so it holds no arm. Give the file that has the arm's joints."
        )
    for joint in joints_of(model, arm.links):
        if model.jnt_type[joint] in (FREE, BALL):
            raise InputError(
                f"The arm hangs on the free or ball joint {model.joint(joint).name}, and a task file needs an arm with "
                "a fixed base, made of hinges and slides. Remove that joint."
            )
    if effector:
        return arm, effector
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    wrist = data.xanchor[model.body_jntadr[arm.hand]]
    named = _named_sites(model, arm.hand)
    return arm, max(
        named, key=lambda name: np.linalg.norm(data.site(name).xpos - wrist), default=model.body(arm.hand).name
    )
