"""The learner's settings that follow from what the probe measured. Each aid works out its own."""

from typing import Any

from her.agents.hindsight.settings import HindsightSettings
from her.calibrate import scale
from her.calibrate.probe import Measurements
from her.calibrate.scale import RewardShape, rounded
from her.envs.task import Task

_LARGEST_JUMP = 10  # in the critic's rewards
# Images are slow to learn from, and so is recorded data. Both take smaller steps.
_SMALL_STEPS = {"learning_rate": 1e-3, "polyak": 0.95}


def from_probe(found: Measurements) -> dict[str, Any]:
    resting = round(found.rest_share)
    guided = found.reward.graded * (1 - resting)
    values = _floors(found.length_scale, found.threshold, found.noise) | _reward_units(found.reward)
    return values | {
        "length_scale": found.length_scale,
        "rest_tolerance": found.rest_tolerance,
        # A late robot sees too late that it has knocked its object away, so it must move gently.
        "action_penalty": rounded(HindsightSettings.action_penalty + 0.5 * resting * found.response.delay**0.5),
        # A graded reward for a goal that always moves teaches something in every step, so it repays more and finer
        # updates.
        "updates_per_step": rounded(HindsightSettings.updates_per_step + 1.5 * guided),
        "learning_rate": rounded(HindsightSettings.learning_rate * (1 - 0.5 * guided)),
        "polyak": rounded(HindsightSettings.polyak + 0.05 * guided),
        "average_share": rounded(HindsightSettings.average_share + 0.1 * guided),
        # Its cost falls steadily on the way to the goal, so the way there costs about half as much as standing still.
        "failure_cost": rounded(1 - 0.5 * guided),
    }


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
    return values | _SMALL_STEPS


def _for_recordings(task: Task) -> dict[str, Any]:
    """An offline run cannot probe, so it measures its lengths on the data."""
    # Cloning restrains the actions, so they need no penalty.
    values = _SMALL_STEPS | {"batch_size": 256, "action_penalty": 0}
    if task.observation_spec.image_goals:
        return values
    distance = scale.goal_distance(task.recorded)
    threshold = scale.success_threshold(task, task.recorded[0], distance)
    length = scale.length_scale(threshold, distance)
    return values | {"length_scale": length} | _floors(length, threshold, noise=0)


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
