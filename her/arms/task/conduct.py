"""Watches a simulated arm's contacts, in every step of the physics."""

from typing import Any

import mujoco
import numpy as np

from her.arms.model.anatomy import lineage
from her.arms.task.scene import Scene


class Contacts:
    """Says which geoms are whose."""

    def __init__(self, scene: Scene) -> None:
        self._model = model = scene.model

        def carried_by(bodies: list[int]) -> np.ndarray:
            own = np.array([bool({*lineage(model, body)} & {*bodies}) for body in range(model.nbody)])
            return own[model.geom_bodyid]

        self.arm = carried_by([model.jnt_bodyid[scene.anatomy.joints[0]]])
        self._hand = carried_by([scene.anatomy.hand])
        self._worked = carried_by([*scene.bodies, *(model.joint(name).bodyid[0] for name in scene.layout.handles)])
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
        pairs, force = data.contact.geom, np.empty(6)
        hit, links = 0.0, dict[int, np.ndarray]()
        if not len(own := np.flatnonzero(self.arm[pairs].any(1) & ~self._hand[pairs].all(1))):
            return 0, 0, 0
        for index in own:
            mujoco.mj_contactForce(self._model, data, index, force)
            if self._worked[pairs[index]].any():
                link = self._model.body_weldid[self._model.geom_bodyid[pairs[index][self.arm[pairs[index]]][0]]]
                links[link] = links.get(link, 0) + force[0] * np.array([1, np.hypot(*data.contact.frame[index, :2])])
            else:
                hit += force[0]
        # Fingers that only press down on an object do not squeeze it.
        forces = np.sort([np.zeros(2), np.zeros(2), *links.values()], 0)
        return hit, forces[-1, 0], forces[-2, 1]
