"""The three-dimensional part of the page: the model, its marks and their names, and the lights."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import mujoco
import numpy as np
import viser
from scipy.spatial.transform import Rotation

from her.robots.marks import COLOURS, Mark
from her.viewer.camera import FIELD_OF_VIEW, Camera, Named
from her.viewer.dragging import MODIFIERS, goal_bounds
from her.viewer.meshes import Colour, Meshes, Piece, appearance, primitive
from her.viewer.play import Frame, Play

_ROUTE_COLOUR = (0.2, 0.9, 1.0, 1.0)
_FLOOR_COLOUR = (0.42, 0.46, 0.52, 1.0)
_SKY = np.linspace((150, 170, 195), (205, 213, 222), 32).astype(np.uint8)[:, None]
_GHOST_SCALE = 1.03  # so that a ghost and its object do not flicker where they meet
_RIM = 0.004  # the width of an object's outline, as a share of the camera's distance
_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
_EDGES = np.array([pair for pair in itertools.combinations(_CORNERS, 2) if np.abs(pair[0] - pair[1]).sum() == 1])
_CROSS = np.stack([-np.eye(3), np.eye(3)], 1)
_CIRCLE = np.array([(np.cos(angle), np.sin(angle), 0) for angle in np.linspace(0, 2 * np.pi, 41)])


class Picture:
    def __init__(self, server: viser.ViserServer, play: Play, on_drag: Callable[[str | int, Any], object]) -> None:
        """`on_drag` takes a goal mark's name or an object's body, and viser's event, on viser's thread."""
        self._scene, self._play, self._on_drag = server.scene, play, on_drag
        self._nodes = (f"/{number}" for number in itertools.count())
        self._appearance = appearance(play.data.model)
        self._bodies: dict[int, Any] = {}
        self._marks: dict[Any, list[Any]] = {}
        self._labels: dict[str, Any] = {}
        self._paths: dict[str, Any] = {}
        self.names = server.scene.add_frame("/names", show_axes=False)
        frame = play.frames[0]
        self._span = 20 * max(play.data.model.stat.extent, np.ptp(frame.positions, axis=0).max())
        self._meshes = Meshes(play.data.model, play.subject.undrawn_bodies, self._span)
        self.camera = self._framing(frame)
        self._add_bodies()
        camera, first = self.camera, server.initial_camera
        first.look_at, first.position, first.fov = camera.target, camera.position, FIELD_OF_VIEW
        first.near, first.far = camera.distance / 100, 10 * self._span
        self._light(frame)

    @property
    def objects(self) -> list[int]:
        """The bodies that can be dragged."""
        bodies = self._play.data.model.jnt_bodyid[self._play.subject.movable_joints()]
        return sorted(set(bodies.tolist()) & self._meshes.bodies.keys())

    def rebuild(self) -> None:
        """Makes the meshes again, if the model looks different from the last time."""
        model = self._play.data.model
        if self._appearance != (now := appearance(model)):
            for node in itertools.chain(self._bodies.values(), *self._marks.values()):
                node.remove()
            self._appearance, self._bodies, self._marks = now, {}, {}
            self._meshes = Meshes(model, self._play.subject.undrawn_bodies, self._span)
            self._add_bodies()

    def _add_bodies(self) -> None:
        for body, pieces in self._meshes.bodies.items():
            if body in self.objects:
                self._bodies[body] = self._draggable(self._add(pieces + self._rim(body, COLOURS["start"])), body)
            else:
                self._bodies[body] = self._add(pieces)

    def show(self, frame: Frame, route: np.ndarray | None) -> None:
        for body, node in self._bodies.items():
            node.position, node.wxyz = frame.positions[body], frame.orientations[body]
        marks = {(mark.name, mark.body, tuple(mark.size)): mark for mark in frame.marks}
        for node in itertools.chain(*(self._marks.pop(key) for key in self._marks.keys() - marks.keys())):
            node.remove()
        for key, mark in marks.items():
            self._marks[key] = self._marks.get(key) or list(self._add_mark(mark))
            for node in self._marks[key]:
                node.position, node.wxyz = mark.position, mark.orientation
        places = self.camera.name_places(list(self._named(frame, route)))
        for name, place in places.items():
            if name not in self._labels:
                node = "/names" + next(self._nodes)
                self._labels[name] = self._scene.add_label(node, name, anchor="center-center", font_screen_scale=0.9)
            self._labels[name].position = place
        for name, label in self._labels.items():
            label.visible = name in places
        self._show_paths(frame, route)

    def sides(self, thing: Mark | int) -> np.ndarray:
        """Of the bounding box of a mark or a body, shortest first."""
        if (body := thing.body if isinstance(thing, Mark) else thing) in self._meshes.bounds:
            return np.sort(np.ptp(self._meshes.bounds[body], axis=0))
        return np.sort(thing.size if isinstance(thing, Mark) else np.zeros(3))

    def _clearance(self, thing: Mark | int) -> float:
        """How far its name stands from its middle. The name of a long or flat thing may cover a part of it."""
        return 0.7 * self.sides(thing)[:2].mean()

    def _show_paths(self, frame: Frame, route: np.ndarray | None) -> None:
        """The waypoints, and a plumb line for each goal that is above the bottom of its region."""
        paths: dict[str, Any] = {} if route is None else {"": (route, _ROUTE_COLOUR, 3)}
        for mark in (mark for mark in frame.marks if mark.role == "goal"):
            if -np.inf < (bottom := goal_bounds(mark, frame.marks)[0][2]) < mark.position[2]:
                paths[mark.name] = np.array([mark.position, (*mark.position[:2], bottom)]), COLOURS["goal"], 2
        for name, (points, *look) in paths.items():
            self._paths[name] = self._paths.get(name) or self._lines(_segments(points), *look)
            self._paths[name].points = _segments(points)
        for name, node in self._paths.items():
            node.visible = name in paths

    def _named(self, frame: Frame, route: np.ndarray | None) -> Iterator[Named]:
        """The most important come first, and so get the best places."""
        model, roles = self._play.data.model, [mark.role for mark in frame.marks]
        for mark in frame.marks:
            if mark.role in ("goal", "container", "obstacle"):
                yield Named(mark.name, self._corners(mark, frame).mean(0), self._clearance(mark))
        for body in self.objects:
            yield Named(
                model.body(body).name or f"object {body}", self._corners(body, frame).mean(0), self._clearance(body)
            )
        for mark in frame.marks:
            if mark.role == "effector" and roles.count("effector") == 1:
                yield Named(mark.name, np.array(mark.position), 2 * mark.size[0])
            elif mark.role in ("start", "region"):
                # The start's name stands at its leftmost corner, and that of the goals' region at its rightmost.
                corners, side = self._corners(mark, frame)[::2], -1 if mark.role == "start" else 1
                yield Named(
                    mark.name, corners[(corners @ (side * self.camera.right - 0.1 * self.camera.up)).argmax()], 0
                )
        if route is not None:
            yield Named("waypoints", route[len(route) // 2], 0)

    def _corners(self, thing: Mark | int, frame: Frame) -> np.ndarray:
        """Of the bounding box of a mark or a body."""
        if isinstance(thing, Mark):
            body, position, orientation, corners = thing.body, thing.position, thing.orientation, _CORNERS * thing.size
        else:
            body, position, orientation = thing, frame.positions[thing], frame.orientations[thing]
        if body in self._meshes.bounds:
            corners = np.array(list(itertools.product(*self._meshes.bounds[body].T)))
        return position + Rotation.from_quat(orientation, scalar_first=True).apply(corners)

    def _add(self, pieces: list[Piece], scale: float = 1) -> Any:
        """With no shadows, which are very slow in software."""
        glb = self._meshes.glb(pieces)
        return self._scene.add_glb(next(self._nodes), glb, scale=scale, cast_shadow=False, receive_shadow=False)

    def _add_mark(self, mark: Mark) -> Iterator[Any]:
        colour, radius = COLOURS[mark.role], mark.size[0] / 2
        if mark.body in self._meshes.bodies:
            node = self._add(self._ghost(mark), _GHOST_SCALE)
        elif mark.shape == "box" and mark.role != "goal":
            # A start's outline is the wider, so that both show where it is also the goals' region.
            node = self._lines(_EDGES * mark.size, colour, 6 if mark.role == "start" else 2)
        else:
            opacity = 0.85 if mark.role == "goal" else colour[3]
            node = self._add([primitive(mark.shape, np.divide(mark.size, 2), (*colour[:3], opacity))])
        yield self._draggable(node, mark.name) if mark.handle else node
        if mark.role == "tolerance" and mark.shape == "sphere" and mark.body is None:
            yield self._lines(_segments(radius * _CIRCLE), colour, 2)
        if mark.role == "effector":  # it often lies inside the hand, so its arms stick out
            yield self._lines(4 * radius * _CROSS, colour, 3)

    def _ghost(self, mark: Mark) -> list[Piece]:
        """If its orientation counts, textures and sites keep their colours, which show how it is turned."""
        assert mark.body is not None
        colour, turns = COLOURS[mark.role], mark.handle in ("pose", "orientation")
        aside = mark.handle == "orientation"  # it never covers its object, so it can be solid
        pieces = self._rim(mark.body, colour) if aside else []
        for piece in self._outer(mark.body):
            own = aside or (turns and (piece.texture >= 0 or piece.is_site))
            opacity = 1 if aside else max(colour[3], 0.3)
            piece = piece._replace(colour=(*(piece.colour if own else colour)[:3], opacity))
            pieces.append(piece if own else piece._replace(texture=-1))
        return pieces

    def _rim(self, body: int, colour: Colour) -> list[Piece]:
        """A larger copy that is turned inside out, so that only its edge shows around the body."""
        pieces = []
        width = _RIM * self.camera.distance
        for piece in self._outer(body):
            low, high = piece.corners.min((0, 1)), piece.corners.max((0, 1))
            outward = (2 * piece.corners - low - high) / (high - low).clip(1e-9)
            pieces.append(Piece((piece.corners + width * outward)[:, ::-1], (*colour[:3], 1), glows=True))
        return pieces

    def _outer(self, body: int) -> list[Piece]:
        """Without the pieces that lie inside another."""
        pieces = self._meshes.bodies[body]
        lows, highs = (np.array([end(one.corners, (0, 1)) for one in pieces]) for end in (np.min, np.max))
        inside: Any = ((lows[:, None] > lows) & (highs[:, None] < highs)).all(2)
        return list(itertools.compress(pieces, ~inside.any(1)))

    def _lines(self, points: np.ndarray, colour: Any, pixels: float) -> Any:
        colour = tuple(round(255 * part) for part in colour[:3])
        return self._scene.add_line_segments(
            next(self._nodes), points, colour, thickness=pixels, thickness_units="screen"
        )

    def _draggable(self, node: Any, held: str | int) -> Any:
        async def dragged(event: Any) -> None:  # only async callbacks get their events in order
            self._on_drag(held, event)

        for modifier in MODIFIERS:
            node.on_drag("left", modifier=modifier)(dragged)
        return node

    def _framing(self, frame: Frame) -> Camera:
        """It takes in the marks and the objects, and the whole robot unless that has a camera of its own."""
        points = [self._corners(mark, frame) for mark in frame.marks]
        points += [self._corners(body, frame) for body in self.objects]
        turning = (mark for mark in frame.marks if mark.handle == "orientation")
        points += [mark.position + 0.7 * self.sides(mark)[2] * _CORNERS for mark in turning]
        if angles := self._play.subject.viewed_from:
            view = self._play.subject.camera_view()
            points.append(view["lookat"] + 0.35 * view["distance"] * _CORNERS)
            return Camera(np.vstack(points), *angles)
        bodies = list(self._meshes.bodies)
        moving = [body for body in bodies if self._play.data.model.body_weldid[body]] or bodies
        outward = np.vstack(points or [frame.positions]).mean(0) - frame.positions[moving[0]]
        every = np.vstack(points + [self._corners(body, frame) for body in moving])
        sides = np.ptp(every, axis=0)
        if sides[2] < 0.3 * sides[:2].max():  # flat work, such as a maze, is seen from above
            return Camera(every + 0.1 * (every - every.mean(0)), 90, -84)
        return Camera(every, np.degrees(np.arctan2(outward[1], outward[0])) + 162, -33)

    def _light(self, frame: Frame) -> None:
        """Plain lights, since viser's own cost much time in software, and a floor if the model shows none."""
        scene, camera, data = self._scene, self.camera, self._play.data
        scene.configure_environment_map(None)
        scene.configure_default_lights(False, False)
        scene.set_background_image(_SKY, "png")
        scene.add_light_ambient("/ambient", intensity=1.0)
        toward = np.array([0, 0, 1.2]) - camera.forward - 0.7 * camera.right
        scene.add_light_directional("/sun", intensity=2.2, position=tuple(100 * self._span * toward))
        if not self._meshes.has_plane:
            heights = [self._corners(body, frame)[:, 2].min() for body in self._bodies]
            heights += list(data.geom_xpos[data.model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE), 2])
            floor = self._add([primitive("plane", [self._span] * 2, _FLOOR_COLOUR)])
            floor.position = (*camera.target[:2], min(heights, default=0) - 1e-3 * camera.distance)


def _segments(points: np.ndarray) -> np.ndarray:
    return np.stack([points[:-1], points[1:]], 1).astype(np.float32)
