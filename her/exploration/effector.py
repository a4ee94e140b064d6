"""Which columns of the observation are the effector: the part of the robot that touches the object.

Random steps only suggest candidates, since a velocity or a swapped axis can look much the same. What decides
is evidence: the effector is next to the object whenever that begins to move.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from her.envs.rollout import Episode
from her.exploration.motion import contacts, distances, flat

Candidate = tuple[int, ...]  # a column of the observation for each of the goal's first axes

_MOST_COLUMNS = 12
_FEWEST_CONTACTS = 4
_NEAR = 0.65  # an effector's distance at contact, as a share of its usual one
_TRIAL_NOISE = 0.3


class EffectorSearch:
    def __init__(self, random_episodes: Sequence[Episode], tolerance: float, goal_distance: float) -> None:
        self._episodes = random_episodes
        self._tolerance = tolerance
        self._observations = np.concatenate([flat(episode, "observation") for episode in random_episodes])
        self._achieved = np.concatenate([flat(episode, "achieved_goal") for episode in random_episodes])
        self.has_offset = any(map(self._follows_object, range(self._observations.shape[1])))
        columns = self._position_columns(goal_distance)
        # The goal's later axes may be an orientation or another object.
        widths = {min(self._achieved.shape[1], most) for most in (2, 3)}
        candidates = [order for width in sorted(widths) for order in itertools.permutations(columns, width)]
        self.candidates = sorted(candidates, key=lambda one: (-len(one), self._implausibility(one)))

    def trial_order(self) -> list[Candidate]:
        """The candidates to try: the likeliest twice as often, and the widths in turn."""
        by_width = [list(group)[:4] for _, group in itertools.groupby(self.candidates, len)]
        in_turn = [one for row in itertools.zip_longest(*by_width) for one in row if one]
        return [one for other in in_turn for one in (in_turn[0], other)]

    def steering(self, candidate: Candidate) -> np.ndarray:
        """The matrix [width, actions] from a wanted move of these columns to the action that makes it."""
        actions = np.concatenate([episode.actions.reshape(len(episode), -1) for episode in self._episodes])
        moves = np.concatenate([np.diff(flat(one, "observation")[:, candidate], axis=0) for one in self._episodes])
        response = np.linalg.lstsq(actions.astype(np.float64), moves, rcond=None)[0]
        return np.linalg.pinv(response, rcond=0.05)

    def verdict(self, episodes: Sequence[Episode]) -> Candidate | None:
        """The candidate that the contacts in these episodes bear out, if any."""
        moments = [(episode, row) for episode in episodes for row in contacts(episode, self._tolerance)]
        if len(moments) < _FEWEST_CONTACTS or not self.candidates:
            return None
        observations = np.array([flat(episode, "observation")[row] for episode, row in moments])
        achieved = np.array([flat(episode, "achieved_goal")[row] for episode, row in moments])

        def nearness(candidate: Candidate) -> float:
            at_contact = np.quantile(_gaps(candidate, observations, achieved), 0.8)
            return float(at_contact / np.median(_gaps(candidate, self._observations, self._achieved)))

        # Among many scattered candidates one may fit a few contacts by chance, so those need more and better ones.
        def score(candidate: Candidate) -> float:
            return nearness(candidate) * (1 if _in_order(candidate) else 1.25)

        best = [min(group, key=score) for _, group in itertools.groupby(self.candidates, len)]
        # A wider candidate says more, so it wins unless its last column clearly spoils it.
        limit = min(_NEAR, 1.5 * min(map(nearness, best)))
        found = next((candidate for candidate in best if nearness(candidate) <= limit), None)
        return found if found and (_in_order(found) or len(moments) >= 2 * _FEWEST_CONTACTS) else None

    def _position_columns(self, goal_distance: float) -> list[int]:
        """Columns that move while the object rests, keep their value like a position, and lie near the object."""
        paths = [flat(episode, "observation") for episode in self._episodes]
        object_moves = np.concatenate([distances(flat(one, "achieved_goal"), 1) for one in self._episodes])
        resting = object_moves <= self._tolerance
        steps = np.concatenate([np.diff(path, axis=0) for path in paths])[resting]
        strides = np.concatenate([path[3:] - path[:-3] for path in paths])
        if not (len(steps) and len(strides)):
            return []
        moves = np.median(np.abs(steps), 0) > 1e-3 * goal_distance
        # Actions are held for three steps, after which a velocity has little to do with what it was.
        persists = strides.var(0) < 1.2 * self._observations.var(0)
        columns = [column for column in np.flatnonzero(moves & persists).tolist() if not self._follows_object(column)]
        gaps = np.abs(self._observations[:, :, None] - self._achieved[:, None, :3]).mean(0).min(1)
        return sorted(sorted(columns, key=gaps.__getitem__)[:_MOST_COLUMNS])

    def _follows_object(self, column: int) -> bool:
        """Whether the column is an offset between the object and another column, which is then the effector."""
        own = self._observations[:, column]
        if len(self._episodes) < 2 or own.std() <= self._tolerance:
            return False
        firsts = np.cumsum([0] + [len(episode) + 1 for episode in self._episodes[:-1]])
        for axis, sign in itertools.product(self._achieved.T, (1, -1)):
            rest = axis + sign * own
            if rest.std() < 0.05 * own.std():  # the column is the object itself, which any constant one would match
                continue
            for other in np.flatnonzero((self._observations - rest[:, None]).std(0) < 0.05 * own.std()):
                # Either of the two may be the offset. At reset, the offset varies with the object.
                starts = self._observations[firsts][:, [column, other]]
                own_share, other_share = np.abs(np.cov(axis[firsts], starts, rowvar=False)[0, 1:])
                if own_share > other_share:
                    return True
        return False

    def _implausibility(self, candidate: Candidate) -> float:
        gap = float(_gaps(candidate, self._observations, self._achieved).mean())
        return gap / 2 if _in_order(candidate) else gap


def trial_action(steering: np.ndarray, offset: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Drives a candidate [1, width] towards the object. The noise keeps it from resting on top."""
    action = offset @ steering
    action /= max(np.abs(action).max(), 1)
    return (action + rng.normal(0, _TRIAL_NOISE, action.shape)).clip(-1, 1).astype(np.float32)


def _in_order(candidate: Candidate) -> bool:
    return candidate == tuple(range(candidate[0], candidate[0] + len(candidate)))


def _gaps(candidate: Candidate, observations: np.ndarray, achieved: np.ndarray) -> np.ndarray:
    return np.linalg.norm(observations[:, candidate] - achieved[:, : len(candidate)], axis=1)
