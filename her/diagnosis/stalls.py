"""Tells the user, once each, of the likely reasons why a run is not learning."""

from collections.abc import Sequence

from her.engine.comm import Communicator
from her.tracking.metrics import Row

_FIRST_STEPS = 1000
_FIRST_UPDATES = 200
_LONG_STEPS = 50_000  # or half of the budget: until then, a healthy run may look stalled too
_RARELY = 0.03  # of episodes
_AT_CLIP = 0.1  # of the clip's size, so a clip at 0, where a good Q belongs, never counts
_PROGRESS = 0.1  # in the success rate; less may be chance


class Warnings:
    def __init__(self, world: Communicator, budget: int) -> None:
        self._world = world
        self._patience = min(_LONG_STEPS, budget / 2)
        self._told: set[str] = set()

    def check(self, rows: Sequence[Row], q_range: tuple[float, float] | None, cause: str | None) -> None:
        """Takes the metrics after each evaluation, the clip of the critic's targets, and the agent's own guess."""
        row = {name: value for name, value in rows[-1].items() if value is not None}
        if row.get("success_rate", 0) >= 0.5 or row["steps"] < _FIRST_STEPS:
            return
        moved = row.get("moved_share", 1)
        waited = row["steps"] >= self._patience
        if moved < _RARELY:
            self.once(
                "untouched",
                f"warning: the object is almost never touched: the achieved goal moved in {moved:.0%} of recent "
                "episodes, so hindsight has nothing to teach. Name the effector's columns with --effector, start the "
                "robot nearer to the object, or give --demos. If it does move, its moves are tiny beside its goals: "
                "check that desired_goal has the frame and the units of achieved_goal.",
            )
        elif waited and cause:
            if _is_flat(rows) or row.get("goals_outside", 0) > 0.5:
                self.once(cause, f"warning: the run is not learning. {cause}")
        elif waited and (outside := row.get("goals_outside", 0)) > 0.5:
            self.once(
                "outside",
                f"warning: {outside:.0%} of recent real goals lie outside everything that was ever achieved, so "
                "hindsight never practises them. Check that desired_goal has the frame and the units of achieved_goal, "
                "and that the robot can get there. If it can, add nearer goals, or give --demos.",
            )
        elif waited and q_range and "relabelled_success" in row and _is_flat(rows) and row["mean_q"] > sum(q_range) / 2:
            self.once(
                "flat",
                f"warning: the success rate is flat at {row['success_rate']:.2f}, although hindsight goals are learnt "
                f"(mean Q is {row['mean_q']:.3g}, in {q_range[0]:.3g} to {q_range[1]:.3g}). Real goals may be further "
                "away than those, or the success flag may ask for more than the reward does. Watch the policy with "
                "`her render`, or see where it misses with `her eval --plot`.",
            )
        if "mean_q" in row and q_range and row.get("updates", 0) >= _FIRST_UPDATES:
            q = row["mean_q"]
            low, high = q_range
            if any(abs(q - clip) < _AT_CLIP * abs(clip) for clip in q_range):
                self.once(
                    "clipped",
                    f"warning: mean Q is {q:.3g}, at its clip of {low:.3g} to {high:.3g}, so the critic tells the "
                    "actor little. Widen or leave out --return-min and --return-max. If they are not set, goals are "
                    "never reached or always held: see relabelled_success in metrics.csv.",
                )

    def once(self, kind: str, message: str) -> None:
        if kind not in self._told:
            self._told.add(kind)
            self._world.note(message)


def _is_flat(rows: Sequence[Row]) -> bool:
    """Whether the later half of the evaluations is no better than the earlier half."""
    rates = [rate for row in rows if (rate := row["success_rate"]) is not None]
    half = len(rates) // 2
    return half >= 2 and sum(rates[-half:]) / half < sum(rates[:half]) / half + _PROGRESS
