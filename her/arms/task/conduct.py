"""Watches a simulated arm's contacts, in every step of the physics."""

import math
from typing import Any, NamedTuple

import mujoco
import numpy as np

from her.arms.model.anatomy import lineage
from her.arms.task.scene import Scene


class _Owner(NamedTuple):
    on_arm: bool
    in_hand: bool
    worked: bool  # an object, or what a handle moves
    link: int


class Contacts:
    """Says which geoms are whose."""

    def __init__(self, scene: Scene) -> None:
        self._model = model = scene.model

        def carried_by(bodies: list[int]) -> np.ndarray:
            own = np.array([bool({*lineage(model, body)} & {*bodies}) for body in range(model.nbody)])
            return own[model.geom_bodyid]

        self.arm = carried_by([model.jnt_bodyid[scene.anatomy.joints[0]]])
        worked = carried_by([*scene.bodies, *(model.joint(name).bodyid[0] for name in scene.layout.handles)])
        kinds = self.arm, carried_by([scene.anatomy.hand]), worked, model.body_weldid[model.geom_bodyid]
        self._owners, self._force = list(map(_Owner, *(own.tolist() for own in kinds))), np.empty(6)
        self._obstacle = np.isin(np.arange(model.ngeom), scene.things.obstacles)
        self._mover = self.arm | carried_by(scene.bodies)
        self._seated = [carried_by([model.body(name).id]) for name in (*scene.layout.bases, *scene.layout.seats)]
        self._dofs = [model.body(name).dofadr[0] + np.arange(3) for name in scene.layout.seats]

    def touch_obstacle(self, data: Any) -> bool:
        pairs = data.contact.geom
        touching = self._obstacle[pairs] & self._mover[pairs[:, ::-1]]
        return bool(touching.any() and (data.contact.dist[touching.any(1)] <= 0).any())

    def holding(self, data: Any, resting_speed: float) -> bool:
        """Whether the arm touches an object that is to be let go, or one that has a seat does not lie at rest."""
        pairs = data.contact.geom
        if any((self.arm[pairs] & own[pairs[:, ::-1]]).any() for own in self._seated):
            return True
        return any(
            np.linalg.norm(data.qvel[dofs]) > resting_speed or not own[pairs].any()
            for dofs, own in zip(self._dofs, self._seated, strict=False)
        )

    def forces(self, data: Any) -> tuple[float, float, float]:
        """The arm's on itself and on all but its work, its largest on that work, and the squeeze of its fingers."""
        contacts, hit, links = data.contact, 0.0, dict[int, list[float]]()
        # This runs in every step of the physics, on a few contacts, so plain Python is quicker than NumPy.
        for index, pair in enumerate(contacts.geom.tolist()):
            first, second = self._owners[pair[0]], self._owners[pair[1]]
            own, other = (first, second) if first.on_arm else (second, first)
            if not own.on_arm or (own.in_hand and other.in_hand):
                continue
            mujoco.mj_contactForce(self._model, data, index, self._force)
            force = self._force.item(0)
            if other.worked:  # fingers that only press down on an object do not squeeze it
                sums = links.setdefault(own.link, [0, 0])
                sums[:] = sums[0] + force, sums[1] + force * math.sqrt(max(1 - contacts.frame.item(index, 2) ** 2, 0))
            else:
                hit += force
        pushes, squeezes = zip([0, 0], [0, 0], *links.values(), strict=True)
        return hit, max(pushes), sorted(squeezes)[-2]
