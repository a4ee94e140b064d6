"""A published model, with the mends that make its arm follow targets."""

from typing import Any

import mujoco
import numpy as np

from her.arms.drafting import mending
from her.arms.drafting.hand import Hand
from her.arms.drafting.parts import carried, choose_arm, find_arms, joints_of
from her.arms.drafting.survey import FAR_BELOW
from her.arms.model.anatomy import Anatomy, is_coupled
from her.arms.model.mjcf import Mjcf
from her.arms.task.building import build_model
from her.arms.task.task_file import TaskFile
from her.errors import InputError


class Rig:
    def __init__(self, mjcf: Mjcf, name: str, effector: str | None, gripper: str | None) -> None:
        self.mjcf, self.name = mjcf, name
        bare = build_model(mjcf, TaskFile(model=name, effector="", arm_start="ready"))
        self._bare, self.rest, self._has_keyframe = bare.model, bare.rest, bare.keyframe is not None
        arms = find_arms(bare.model)
        self.arm, self.effector = choose_arm(bare.model, arms, effector, gripper)
        self.joints = joints_of(bare.model, self.arm.links)
        self.exclude = mending.overlapping(bare.model, self.rest, self.arm)
        self.release = mending.tethers(bare.model, self.arm)
        self.notes = [f"{a} and {b} overlap in most poses, so they no longer collide." for a, b in self.exclude]
        self.notes += [f"{name} ties the arm down, so it is turned off." for name in self.release]
        self.servos: dict[str, mending.Entry] = {}
        lacking = mending.lacking_servos(bare.model, arms, self.arm)
        added = mending.arm_servos(bare.model, self.rest, sorted({*self.joints, *lacking}), lacking)
        added += mending.finger_servos(bare.model, self.arm, replace=False)
        self._add(added, "Position servos are added to {}.")
        self.hand = Hand(self.model, self.arm, self.rest)
        self._note_loose_fingers()
        if self.hand.sticks:
            self.replace_finger_servos()

    @property
    def mends(self) -> dict[str, Any]:
        mends = {"exclude": self.exclude, "release": self.release, "servos": [*self.servos.values()]}
        return {key: value for key, value in mends.items() if value}

    @property
    def hint(self) -> np.ndarray | None:
        return self.rest[self.model.jnt_qposadr[self.joints]] if self._has_keyframe else None

    @property
    def finger_names(self) -> str:
        return ", ".join(
            self.model.joint(one).name for one in joints_of(self.model, carried(self.model, self.arm.fingers))
        )

    def frame(self) -> tuple[np.ndarray, np.ndarray]:
        """The effector's position and axes, in the frame of the hand's body."""
        data = mujoco.MjData(self.model)
        mujoco.mj_kinematics(self.model, data)
        is_site = mujoco.mj_name2id(self.model, mujoco.mjtObj.mjOBJ_SITE, self.effector) >= 0
        own, hand = (data.site if is_site else data.body)(self.effector), data.body(self.arm.hand)
        axes = hand.xmat.reshape(3, 3)
        return (own.xpos - hand.xpos) @ axes, axes.T @ own.xmat.reshape(3, 3)

    def offset(self, point: np.ndarray) -> np.ndarray:
        """From the effector to a point of the hand, in the effector's frame."""
        origin, axes = self.frame()
        return (point - origin) @ axes

    def replace_finger_servos(self) -> None:
        entries = mending.finger_servos(self._bare, self.arm, replace=True)
        self._add(entries, "The gripper's servos stick or lag, so {} get new ones.")
        self.hand = Hand(self.model, self.arm, self.rest)

    def replace_servos(self) -> bool:
        """All the arm's, so that its joints keep pace with each other. Returns whether any was still the model's."""
        own = [joint for joint in self.joints if self.model.joint(joint).name not in self.servos]
        if own:
            entries = mending.arm_servos(self._bare, self.rest, self.joints, own)
            self._add(entries, "The arm's servos sag or stick, so {} get new ones.")
        return bool(own)

    def require_following(self, poses: np.ndarray, offset: np.ndarray, slack: float) -> None:
        """Replaces the servos that do not take the arm through these poses, or else refuses the arm.

        They are also replaced if the point at `offset` from the effector misses its place by more than `slack`.
        """
        errors, miss = mending.straying(Anatomy(self.model, self.effector, offset), self.rest, poses)
        if (errors or miss > slack) and self.replace_servos():
            errors, _ = mending.straying(Anatomy(self.model, self.effector, offset), self.rest, poses)
        if not errors:
            return
        if coupled := [self.model.joint(one).name for one in self.joints if is_coupled(self.model, one)]:
            raise InputError(
                f"An equality couples {', '.join(coupled)}, so the arm cannot keep its effector's direction as it "
                "moves. Remove that equality from the model."
            )
        joint = min(errors)
        text = f"The joint {self.model.joint(joint).name} stays {errors[joint]:.2g} from its target"
        if np.isinf(limit := mending.force_limit(self._bare, joint)):
            raise InputError(f"{text}, though it has no force limit. Remove the spring or the tendon that holds it.")
        raise InputError(
            f"{text}, since its force limit of {limit:g} cannot move its load. Raise that limit in the model, or "
            "correct the links' masses."
        )

    def _note_loose_fingers(self) -> None:
        """A model often loses the coupling of its fingers when it is converted from another format."""
        bare = self._bare
        joints = joints_of(bare, carried(bare, self.arm.fingers))
        driven = [bare.joint(one).name for one in joints if mending.actuators_on(bare, [one])]
        for name in (bare.joint(one).name for one in joints if driven):
            if name not in driven and "kp" in self.servos.get(name, ()):
                self.notes.append(
                    f"Nothing in the model drives {name}. If it has no motor on your arm, couple it instead, as in "
                    f'<equality><joint joint1="{name}" joint2="{driven[0]}"/></equality>, and run this again.'
                )

    def _add(self, entries: list[mending.Entry], note: str) -> None:
        self.servos |= {entry["joint"]: entry for entry in entries}
        for key, text in (("kp", note), ("friction", "The friction of {} would hold a servo back, so it is lowered.")):
            if joints := [entry["joint"] for entry in entries if key in entry]:
                self.notes.append(text.format(", ".join(joints)))
        table = {"model": self.name, "effector": self.effector, "table": FAR_BELOW} | self.mends
        self.model = build_model(self.mjcf, TaskFile.model_validate(table)).model
