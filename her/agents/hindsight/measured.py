"""The settings that follow from what the probe measured. A preset's or the user's values go over these."""

from typing import Any

from her.agents.hindsight.settings import BONUS_SHARE, HindsightSettings
from her.calibrate import scale
from her.calibrate.probe import GENTLE, Measurements
from her.calibrate.scale import RewardShape, rounded
from her.envs.task import Task

# The settings that rest on a measurement, and so may differ between seeds.
MEASURED = frozenset(
    {"length_scale", "rest_tolerance", "min_std", "state_min_std", "reach_distance", "near_distance"}
    | {"reward_scale", "reward_shift", "bonus_share", "updates_per_step", "moved_redraws", "ignored_goal_entries"}
    | {"past_actions", "past_readings", "action_penalty", "effector", "whiten"}
    | {"failure_cost", "learning_rate", "polyak", "average_share"}
    | {"frontier", "waypoints", "goal_parts", "part_radius", "object_columns", "goal_noise", "action_range"}
)
# A policy that follows waypoints needs to see only a short way, and only where the next one lies from here.
_FOLLOWER = {"gamma": 0.96, "goal_input": "relative", "real_goal_share": 0.0, "relabel_k": 1000.0}
# A robot that can fall needs an even stride, which a random action would break.
_GENTLY = {"action_range": GENTLE, "random_actions": 0.05, "noise": 0.3, "action_penalty": 0.3}
_GENTLY |= {"learning_rate": 1e-3, "updates_per_step": 0.5}
# Placing one object beside another is fine work, which only an episode's own goal asks for.
_STAGED = {"learning_rate": 1e-3, "random_actions": 0.1, "relabel_k": 2.0, "moved_redraws": 2.0, "bonus_share": 0.0}
_LARGEST_JUMP = 10  # in the critic's rewards
# Images are slow to learn from, and so is recorded data. Both take smaller steps.
_SMALL_STEPS = {"learning_rate": 1e-3, "polyak": 0.95}


def from_probe(found: Measurements, task: Task, given: dict[str, Any]) -> dict[str, Any]:
    """`given` holds the values that go over these. Some of these follow from them."""
    length = found.length_scale
    if found.objects:
        length = given.get("length_scale", found.objects.size)
    resting = round(found.rest_share)
    graded = found.reward.graded
    guided = graded * (1 - resting)
    learnt = found.has_object and not (found.effector or found.objects) and not task.observation_spec.images
    values = _floors(length, found.threshold, found.noise) | _reward_units(found.reward)
    values |= {
        "length_scale": length,
        "near_distance": length,
        "reach_distance": rounded(0.8 * length),
        "rest_tolerance": found.rest_tolerance,
        "ignored_goal_entries": found.ignored_entries or None,
        "past_actions": found.response.delay,
        "past_readings": found.response.past_readings,
        # A late robot sees too late that it has knocked its object away, so it must move gently.
        "action_penalty": rounded(HindsightSettings.action_penalty + 0.5 * resting * found.response.delay**0.5),
        # Both make up for a goal that seldom moves. The bonus also helps a reward that hardly changes near the goal.
        "moved_redraws": float(resting),
        "bonus_share": rounded(BONUS_SHARE * graded * max(resting, found.reward.flatness)),
        # A graded reward for a goal that always moves teaches something in every step, so it repays more and finer
        # updates. Its cost also falls on the way to the goal, so going on costs at most about half of staying.
        "updates_per_step": rounded(HindsightSettings.updates_per_step + 1.5 * guided),
        "learning_rate": rounded(HindsightSettings.learning_rate * (1 - 0.5 * guided)),
        "polyak": rounded(HindsightSettings.polyak + 0.05 * guided),
        "average_share": rounded(HindsightSettings.average_share + 0.1 * guided),
        "failure_cost": rounded(1 - 0.5 * guided),
        "effector": list(found.effector) if found.effector else "learnt" if learnt else None,
        # Without an effector to take the offset to the object from, whitening is what brings it out.
        "whiten": learnt,
    }
    if found.objects:
        number, radius, _, columns = found.objects
        values |= {"goal_parts": number, "part_radius": radius, "object_columns": columns or None}
        values |= _STAGED | {"near_distance": min(length, radius)}
    far = found.has_far_goals and not found.objects
    values |= {"frontier": far, "waypoints": far}
    if given.get("waypoints", far):
        values |= _FOLLOWER | {"goal_noise": length}
    # If gentle actions move a robot nearly as fast, strong ones mostly throw it about.
    return values | (_GENTLY if found.gentle_speed > 0.6 else {})


def from_task(task: Task) -> dict[str, Any]:
    """What is known before the probe. These go over its values."""
    return (
        _for_recordings(task) if task.recorded else task.robot.known_settings() if task.robot else {}
    ) | _for_images(task)


def _for_images(task: Task) -> dict[str, Any]:
    """An update on images is dear, and so is a stored step."""
    spec = task.observation_spec
    if not spec.images:
        return {}
    values: dict[str, Any] = {"batch_size": 64, "replay_size": max(100_000, task.horizon), "updates_per_step": 0.5}
    return values | _SMALL_STEPS | {"near_distance": None}


def _for_recordings(task: Task) -> dict[str, Any]:
    """An offline run cannot probe, so it measures its lengths on the data."""
    # Cloning restrains the actions, so they need no penalty.
    values = _SMALL_STEPS | {"batch_size": 256, "action_penalty": 0}
    if task.observation_spec.image_goals:
        return values
    distance = scale.goal_distance(task.recorded)
    threshold = scale.success_threshold(task, task.recorded[0], distance)
    length = scale.length_scale(threshold, distance)
    return values | {"length_scale": length, "moved_redraws": 3} | _floors(length, threshold, noise=0)


def _floors(length: float, threshold: float | None, noise: float) -> dict[str, Any]:
    """Normalising must not magnify the jitter of a column that hardly moves."""
    floor = 0.2 * min(length, threshold or length / 5)
    # The observation may hold angles beside lengths, so its floor is small for both.
    return {"min_std": rounded(floor), "state_min_std": rounded(min(max(0.1 * length, 2 * noise), 0.005))}


def _reward_units(reward: RewardShape) -> dict[str, float]:
    """Brings a hit near 0 and a usual miss near -1, which the learning rate and the action penalty suit."""
    span = abs(reward.hit - reward.miss) or 1.0
    # A jump may be a bonus that is paid only once, so it keeps more of its size.
    unit = max(reward.graded * span, min(span, 1), span / _LARGEST_JUMP)
    nearest_zero = sorted([reward.miss, 0.0, reward.hit])[1]
    shift = reward.hit if reward.graded > 0.5 else nearest_zero
    return {"reward_scale": rounded(1 / unit), "reward_shift": float(f"{shift:.6g}") + 0.0}
