"""What the default adds to DDPG with hindsight. Each file uses the seams that users have too."""

import inspect
from collections.abc import Sequence
from typing import Any

from her.agents.hindsight.aid import Aid
from her.aids.angles import Angles
from her.aids.carrying import Carrying
from her.aids.distance_cost import DistanceCost
from her.aids.effector import Effector
from her.aids.facing import Facing
from her.aids.fines import Fines
from her.aids.frontier import Frontier
from her.aids.gentle import Gentle
from her.aids.goal_bonus import GoalBonus
from her.aids.goal_noise import GoalNoise
from her.aids.goal_watch import GoalWatch
from her.aids.grasping import Grasping
from her.aids.holding import Holding
from her.aids.learnt_effector import LearntEffector
from her.aids.memory import Memory
from her.aids.mirror import Mirror
from her.aids.moved import Moved
from her.aids.reach_first import ReachFirst
from her.aids.resting import Resting
from her.aids.shown import ShownGoal, ShownState
from her.aids.stages import StagedGoals
from her.aids.strokes import Strokes
from her.aids.turns import Turns
from her.aids.waypoints import WaypointMap
from her.errors import InputError
from her.user_code import plugins

# In the order in which they act, and in which their inputs stand. A stored network depends on that order.
BUILT_IN: tuple[type[Aid], ...] = (
    *(ShownState, ShownGoal, Turns, Effector, Angles, Facing, Fines, Carrying, StagedGoals, Memory, Frontier),
    *(WaypointMap, GoalNoise, Moved, Holding, Resting, Strokes, DistanceCost, GoalBonus, Mirror, ReachFirst),
    *(LearntEffector, Grasping, Gentle, GoalWatch),
)


def available(names: Sequence[str]) -> list[type[Aid]]:
    """The built-in aids, and then the user's of these names."""
    own = [plugins.load(name, "aid") for name in names]
    for name, kind in zip(names, own, strict=True):
        if not (inspect.isclass(kind) and issubclass(kind, Aid)):
            raise InputError(f"The aid {name} must be a subclass of her.Aid. See docs/guides/ideas.md.")
        plugins.require_signature(kind, f"The aid {name}'s constructor", "setup")
    return [*BUILT_IN, *own]


def turned_on(settings: Any) -> list[type[Aid]]:
    on = [kind for kind in BUILT_IN if not kind.SWITCH or getattr(settings, kind.SWITCH)]
    return [*dict.fromkeys(one for kind in on for one in (*kind.USES, kind)), *available(settings.aid)[len(BUILT_IN) :]]
