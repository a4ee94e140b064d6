"""What a task file can tell the hindsight learners, so that they need not measure it."""

from typing import Any

import numpy as np

from her.arms.task.control import SURE, Control
from her.arms.task.scene import Scene


def learner_settings(scene: Scene, control: Control, width: int) -> dict[str, Any]:
    """`width` is the observation's."""
    task, layout, goals = scene.task, scene.layout, scene.goals
    tolerance, size = task.tolerance, round(scene.size, 6)
    values: dict[str, Any] = {"past_actions": max(task.randomise.delay[1], task.randomise.lag[1])}
    values |= {"rest_steps": SURE} if task.gentle else {}
    columns = control.thing_columns(width)
    if task.format_version > 1 and layout.things:
        # The probe would take a tracker's lapses, a hand that draws back or a goal that moves for something else.
        length = min(size, 1.5 * tolerance)
        values |= {"probe": False, "length_scale": length, "near_distance": tolerance, "reach_distance": 0.8 * size}
        values |= {"min_std": 0.2 * tolerance, "state_min_std": 0.005, "moved_redraws": 1.0}
        values["episodes_per_cycle"] = max(round(450 / task.horizon), 4)  # control costs the same for several copies
        values["rest_tolerance"] = max(6 * task.randomise.noise, 0.001)
    if layout.grasps:  # a long object is met at its middle
        values |= {"grasp_trials": True, "reach_distance": round(0.8 * min(width for width, _ in layout.grasps), 6)}
    if scene.carry_heights:
        heights = [scene.carry_heights.get(name, layout.workspace[0][2] - 1) for name in layout.parts]
        values |= {"carry_heights": heights, "carry_radius": tolerance, "real_goal_share": 0.0, "relabel_k": 1.5}
        values["action_penalty"] = 0.3  # at full tilt, a late arm circles over its seat
    if layout.symmetry:
        values |= {"goal_angle": [goals.size - 1], "angle_symmetry": layout.symmetry}
        values["angle_radius"] = tolerance / layout.angle_tolerance
    if control.in_own_frame:
        own = layout.things.index(layout.parts[0])
        hidden = np.concatenate([columns[:, :2].ravel(), columns[own, 6:]])
        values |= {"frame_actions": [0, 1], "frame_hidden": hidden.tolist(), "length_scale": size / 2}
        values |= {"near_distance": min(size / 2, 4 * tolerance), "reach_distance": 0.8 * size, "past_readings": 1}
        if layout.level:  # the hand is always near, and leading it to the object would keep it from going round
            values["reach_distance"] = round(float(np.ptp(layout.workspace, axis=0).sum()), 3)
    elif layout.level:
        places, vectors = control.plane_columns(width)
        values |= {"facing_places": places, "facing_vectors": vectors}
    if len(layout.parts) > 1:
        parts = [layout.things.index(name) for name in layout.parts]
        values |= {"goal_parts": len(parts), "object_columns": columns[parts].ravel().tolist(), "length_scale": size}
        values |= {"part_radius": tolerance, "try_orders": bool(layout.handles)}  # heights say nothing of a joint
        if "probe" in values:  # what the aid's own recipe has
            values |= {"learning_rate": 1e-3, "random_actions": 0.1, "moved_redraws": 2.0}
    return values
