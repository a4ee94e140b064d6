"""What the default adds to DDPG with hindsight. Each file uses a seam that users have too."""

from collections.abc import Callable

from her.agents.hindsight.aid import Aid, Setup
from her.agents.hindsight.parts import BuiltIn
from her.agents.hindsight.settings import HindsightSettings
from her.aids.frontier import Frontier
from her.aids.goal_bonus import GoalBonus
from her.aids.goal_noise import NoisyGoals
from her.aids.goal_watch import GoalWatch
from her.aids.holding import Holding
from her.aids.learnt_effector import LearntEffector
from her.aids.mirror import Mirror
from her.aids.moved import MovedSampler, Travel
from her.aids.reach_first import ReachFirst
from her.aids.stages import StagedGoals
from her.aids.strokes import StrokeMarks, Strokes
from her.aids.turns import NearTurns, TurnProgress
from her.aids.waypoints import NearGoals, WaypointMap
from her.replay.view import GoalStrategy


def built_in(settings: HindsightSettings) -> BuiltIn:
    """The aids that these settings turn on, in the order in which they act."""
    wanted: dict[Callable[[Setup], Aid], object] = {
        Frontier: settings.frontier,
        WaypointMap: settings.waypoints,
        StagedGoals: settings.goal_parts > 1,
        TurnProgress: settings.learns_near_turns,
        Holding: settings.drop_distance,
        Strokes: settings.strikes,
        GoalBonus: settings.bonus_share,
        Mirror: settings.mirror,
        ReachFirst: settings.effector_columns,
        LearntEffector: settings.effector == "learnt",
        GoalWatch: True,
    }
    score = StrokeMarks(settings).in_stroke if settings.strikes else Travel(settings).of_steps

    def around_strategy(strategy: GoalStrategy) -> GoalStrategy:
        strategy = NearGoals(strategy, settings.length_scale) if settings.waypoints else strategy
        if settings.learns_near_turns and settings.max_turn:
            strategy = NearTurns(strategy, settings.max_turn, settings.symmetry, settings.place_within)
        return NoisyGoals(strategy, settings.goal_noise) if settings.goal_noise else strategy

    return BuiltIn(
        aids=[kind for kind, on in wanted.items() if on],
        sampler=MovedSampler(settings.moved_redraws, score),
        around_strategy=around_strategy,
    )
