"""Lays a task out for a mended arm: the objects, the point that works on them, the region and the start."""

import itertools
from typing import Any

import numpy as np

from her.arms.drafting.request import Request, joint_table, measured_mesh
from her.arms.drafting.rig import Rig
from her.arms.drafting.survey import Survey
from her.arms.model.anatomy import Anatomy, extent, names
from her.arms.task.scene import DOWN

RANDOMISE = {"mass": [0.5, 2.0], "friction": [0.5, 1.5], "gain": [0.8, 1.2], "delay": [0, 1]}
TRACKER = {"noise": 0.002, "lag": [0, 3], "dropout": 0.05, "jumps": 0.01, "bias": 0.003}
LIFTS = ("pick", "stack", "place")
_ANY_YAW = [-3.14, 3.14]
_JOINT_ERROR = 0.003  # metres at the arm's full reach, of each joint's zero and of its backlash
_BIN = np.array([4, 4, 1.0])  # its edges, in object sizes
_LARGEST_REGION = 0.3  # metres
_DEPTH = 0.3  # of the working point behind the hand's end, in object sizes. The hand then clears the table.


def fitting_size(rig: Rig, kind: str) -> float:
    """Of a box that suits the arm, that its fingers can span, and that its tip does not ride over."""
    hand, reach = rig.hand, _reach(rig)
    size = float(np.clip(0.07 * reach, 0.02, 0.05))
    if kind in LIFTS:
        size = min(size, 0.5 * hand.width)
    elif kind == "push":
        size = max(size, min(0.8 * hand.tip(size / 2)[1], 0.1 * reach))
    return round(size, 3)


def motion(rig: Rig, kind: str) -> str:
    """A handle is gripped like an object that is picked, or pushed if there is no gripper."""
    return kind if kind != "open" else "pick" if rig.arm.fingers else "push"


def _reach(rig: Rig) -> float:
    return Anatomy(rig.model, rig.effector, rig.offset(_end(rig))).reach


def _end(rig: Rig) -> np.ndarray:
    return rig.hand.tip(0.002)[0] if len(rig.hand.outline) else rig.frame()[0]


class Plan:
    def __init__(self, rig: Rig, request: Request, size: float, own: list[str], scale: float = 1) -> None:
        """`own` are the free bodies of the model that it uses. The region's side is up to `scale` of the usual one."""
        self.rig, self.request, self.own = rig, request, own
        self.joint = joint_table(rig, request) if request.kind == "open" else None
        self.kind = kind = motion(rig, request.kind)
        model, hand = rig.model, rig.hand
        self.boxes = {name: extent(model, name) for name in own}
        self.size = size = max(
            (round(float(np.ptp(box, axis=0).max()), 3) for box in self.boxes.values()), default=size
        )
        height = min((float(np.ptp(box[:, 2])) for box in self.boxes.values()), default=size)
        self.width = size  # that the fingers must span
        if request.mesh:
            sides = measured_mesh(request.mesh, _reach(rig)).round(4)
            self.size, self.width, height = size, _, _ = float(sides.max()), float(sides[:2].min()), float(sides[2])
        self.height, self.opening = height, float(kind in LIFTS)
        self.horizon = 100 if request.pose else 50 if kind == "reach" else 75
        if kind in LIFTS:
            point = hand.between(1.5 * self.width, _DEPTH * height)
        elif kind == "push":
            point = hand.tip(_DEPTH * height)[0]
        else:
            point = _end(rig) if rig.effector == model.body(rig.arm.hand).name else rig.frame()[0]
        self.offset = rig.offset(point)
        tool = hand.forward @ rig.frame()[1] if len(hand.outline) else None
        self.anatomy = anatomy = Anatomy(model, rig.effector, self.offset, tool)
        self.lift = 0 if kind == "push" else round(min(0.22 * anatomy.reach, 0.2), 3)
        # A goal for the effector leaves room for what sticks out beyond it.
        self.bottom = size + max(float((_end(rig) - point) @ hand.forward), 0) if kind == "reach" else height / 2
        room = 0 if kind == "reach" else size  # the effector has to get behind the object
        rest = hand.half_open.copy()
        rest[[model.jnt_qposadr[model.body(name).jntadr[0]] + 2 for name in own]] += 100
        heights = [self.bottom, max(2 * height, self.bottom + self.lift)]
        largest = scale * min(0.45 * anatomy.reach, _LARGEST_REGION) + 2 * room
        self.square = square = Survey(anatomy, rest, rig.hint, 0.2 * height).find(heights, largest)
        room = min(room, square.side / 5)
        self.low, self.high = square.low + room, square.high - room
        self.posture = self._posture()
        self.any_yaw = True  # unless an object is to be grasped by a hand that cannot turn

    def _posture(self) -> np.ndarray:
        """Over the region, with the fingers square to the objects if the wrist can turn them so."""
        anatomy, chain, square = self.anatomy, self.anatomy.chain, self.square
        above = np.append((self.low + self.high) / 2, square.surface + self.bottom + 1.5 * self.height)
        tool = anatomy.tool_direction()
        plain = chain.solve(square.posture[None], above, (tool[None], DOWN))
        if not (self.rig.hand.width and square.upright):
            return plain[0]
        options = []
        for axis in np.array([[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]]):
            pose = chain.solve(plain, above, (np.array([tool, self.across]), np.array([DOWN[0], axis])), steps=25)
            axes = chain.linearised(pose)[1][0]
            if axes @ self.across @ axis > 0.98 and axes @ tool @ DOWN[0] > 0.95:
                options.append(pose[0])
        middle = anatomy.limits.mean(1)
        return min(options, key=lambda pose: np.square([pose - middle, pose - plain[0]]).sum(), default=plain[0])

    @property
    def across(self) -> np.ndarray:
        """The way in which a finger opens, in the effector's frame."""
        across, tool = self.rig.hand.across @ self.rig.frame()[1], self.anatomy.tool_direction()
        across = across - across @ tool * tool
        return across / max(float(np.linalg.norm(across)), 1e-9)

    def tour(self) -> np.ndarray:
        """The start, and the poses at two opposite corners of the region."""
        chain = self.anatomy.chain
        points = np.column_stack([[self.low, self.high], np.full(2, self.square.surface + self.bottom)])
        return np.vstack([self.posture, chain.solve(np.tile(self.posture, (2, 1)), points, chain.held(self.posture))])

    def region(self, bottom: float, top: float) -> list[list[float]]:
        surface = self.square.surface
        return (np.round([[*self.low, surface + bottom], [*self.high, surface + top]], 3) + 0.0).tolist()

    def _objects(self, kind: str, count: int) -> list[dict[str, Any]]:
        request, size = self.request, self.size
        spare = ["cube", *["base"] * (kind == "stack" and count == 2), *(f"cube {n}" for n in range(2, count + 9))]
        spare = [name for name in spare if name not in names(self.rig.model, "body")]
        objects: list[dict[str, Any]] = [{"name": name} for name in self.own[:count]]
        if request.mesh:
            objects = [{"name": self._unused(request.mesh.stem), "mesh": str(request.mesh)}]
        objects += [{"name": name, "size": self.height} for name in spare[: count - len(objects)]]
        for one, below in itertools.zip_longest(objects, objects[1:]):
            rest = -float(self.boxes[one["name"]][0, 2]) if one["name"] in self.boxes else self.height / 2
            one |= {"start": self.region(rest, rest)} | ({"start_yaw": _ANY_YAW} if self.any_yaw else {})
            if kind == "stack":
                one |= {"on": below["name"]} if below else {}
            elif kind == "place":
                one["inside"] = request.container or self._unused("bin")
            else:
                one |= {"goal": self.region(rest, rest + self.lift)} | ({"goal_yaw": _ANY_YAW} if request.pose else {})
        if kind == "place" and not request.container:
            # The bin stands at one side of the region, as the arm sees it, and the objects start at the other.
            sides = _BIN * [*[max(self.width, 0.5 * size)] * 2, self.height]
            axis = np.abs((self.low + self.high) / 2 - self.anatomy.base[:2]).argmin()
            sides[1 - axis] *= 1 + 0.3 * (count - 1)
            place = np.mean(self.region(sides[2] / 2, sides[2] / 2), 0)
            place[axis] = self.high[axis]
            for one in objects:
                one["start"][1][axis] = round(max(place[axis] - sides[axis] / 2 - 1.5 * size, self.low[axis]), 3)
            start = (place + np.outer([-1, 1], [0.01, 0.01, 0])).round(3).tolist()
            bin_ = {"name": objects[0]["inside"], "shape": "bin", "size": sides.round(3).tolist(), "mass": 0.5}
            objects.append(bin_ | {"start": start})
        return objects

    def _unused(self, name: str) -> str:
        return self._unused(f"added {name}") if name in names(self.rig.model, "body") else name

    def table(self, kind: str, count: int) -> dict[str, Any]:
        """The keys of a task file with this many objects."""
        rig, size, reach, objects = self.rig, self.size, self.anatomy.reach, self._objects(kind, count)
        table: dict[str, Any] = {"model": rig.name, "effector": rig.effector}
        table |= {"offset": (self.offset.round(4) + 0.0).tolist()} if self.offset.round(4).any() else {}
        if rig.hand.width:
            ends = {name: (ends.round(6) + 0.0).tolist() for name, ends in rig.hand.ends.items()}
            table |= {"gripper": next(iter(ends)), "opening": round(self.opening, 2)}
            table["fingers"] = [{"actuator": name, "closed": own[0], "open": own[1]} for name, own in ends.items()]
        tolerance = float(np.clip(0.06 * reach, 0.015, 0.05))
        if kind in ("stack", "place", "open") or self.request.pose:
            tolerance = min(tolerance, max((0.7 if kind == "place" else 0.5) * self.width, 0.01))
        # A step of much more than the tolerance would carry a late arm past its goal.
        speed = float(np.clip(min(0.8 * reach, (10 if kind == "push" else 15) * tolerance), 0.2, 0.6))
        # Going round an object again and again would take too many short steps to learn.
        periods = 3 if kind == "push" and self.request.pose else 1
        table |= {
            "control": "effector",
            "speed": round(speed, 2),
            "joint_speed": 2.0,
            "period": round(0.05 * periods, 2),
        }
        table |= {"horizon": self.horizon * max(count, 1), "tolerance": round(tolerance, 3)}
        table |= {} if self.square.has_surface else {"table": self.square.surface}
        table |= {} if objects or self.joint else {"goal": self.region(self.bottom, self.bottom + self.lift - size / 2)}
        table |= {"posture": (self.posture.round(3) + 0.0).tolist()}
        errors = dict.fromkeys(("joint_offset", "backlash"), round(_JOINT_ERROR / reach, 3))
        table |= rig.mends | {"object": objects, "joint": [self.joint] * (kind == "open")}
        faults: dict[str, Any] = RANDOMISE | (TRACKER if objects else {}) | errors
        faults |= {key: [0, faults[key][1] // periods] for key in ("delay", "lag") if key in faults}
        return table | {"randomise": faults}
