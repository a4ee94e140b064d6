"""Finds a goal that is hidden in the observation, where hindsight cannot replace it."""

from collections.abc import Sequence

import numpy as np

from her.calibrate.motion import flat
from her.envs.rollout import Episode

_MOST_ENTRIES = 8
_ALIKE = 0.1  # as a share of the goal's own spread


def goal_columns(episodes: Sequence[Episode], noise: float) -> list[int]:
    """The observation's columns that repeat an entry of the desired goal, or of its offset from the achieved one."""
    seen, achieved, desired = (
        np.concatenate([flat(one, key) for one in episodes]) for key in ("observation", "achieved_goal", "desired_goal")
    )
    starts = np.array([flat(one, "desired_goal")[0] - flat(one, "achieved_goal")[0] for one in episodes])
    found = np.zeros(seen.shape[1], bool)
    for reached, wanted, first_offsets in list(zip(achieved.T, desired.T, starts.T, strict=True))[:_MOST_ENTRIES]:
        margin = _ALIKE * wanted.std() + 2 * noise
        # A drawer's goal lies at a fixed offset from its handle, so the handle would seem to be the goal.
        if min(wanted.std(), first_offsets.std()) <= 2 * margin or len(np.unique(wanted)) < 3:
            continue
        for copy in (wanted, wanted - reached, reached - wanted):
            found |= (seen - copy[:, None]).std(0) < margin
    # A stack's goal lies where its base stands, and the base's own position gives nothing away.
    is_achieved = [(achieved == seen[:, [column]]).all(0).any() for column in range(seen.shape[1])]
    return np.flatnonzero(found & ~np.array(is_achieved, bool)).tolist()
