"""Which columns of the observation are the effector: the part of the robot that touches the object.

Random steps only suggest candidates, since a velocity or a swapped axis can look much the same. What decides
is evidence: the effector is next to the object whenever that begins to move.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from her.arrays import lengths
from her.calibrate.motion import contacts, distances, flat
from her.calibrate.response import delayed
from her.envs.rollout import Episode
from her.goals.point import from_effector
from her.policies.observations import Observations

Candidate = tuple[int, ...]  # a column of the observation for each of the goal's first axes

_MOST_COLUMNS = 12
_FEWEST_CONTACTS = 4
_NEAR = 0.65  # an effector's distance at contact, as a share of its usual one
_TRIAL_NOISE = 0.3
_SETTLING_STEPS = 3  # a trial waits this long, since a contact shows only after a rest
_SWEEP_STEPS = 5
_STRIDE = 3  # steps for which random actions are held


class EffectorSearch:
    def __init__(self, random_episodes: Sequence[Episode], tolerance: float, goal_distance: float, delay: int) -> None:
        self._episodes = random_episodes
        self._tolerance = tolerance
        self._goal_distance = goal_distance
        self._delay = delay
        self._observations = np.concatenate([flat(episode, "observation") for episode in random_episodes])
        self._achieved = np.concatenate([flat(episode, "achieved_goal") for episode in random_episodes])
        columns = self._position_columns()
        # The goal's later axes may be an orientation or another object.
        widths = {min(self._achieved.shape[1], most) for most in (2, 3)}
        candidates = [order for width in sorted(widths) for order in itertools.permutations(columns, width)]
        self.candidates = sorted(candidates, key=lambda one: (-len(one), self._implausibility(one)))

    def trial_order(self) -> list[Candidate]:
        """The candidates to try: the likeliest twice as often, and the widths in turn."""
        by_width = [list(group)[:4] for _, group in itertools.groupby(self.candidates, len)]
        in_turn = [one for row in itertools.zip_longest(*by_width) for one in row if one]
        return [one for other in in_turn for one in (in_turn[0], other)]

    def trial(
        self,
        candidate: Candidate,
        rng: np.random.Generator,
        entry: int = 0,
        skipped: Sequence[int] = (),
        scatter: float = 0,
    ) -> Callable[[Observations], np.ndarray]:
        """Chooses one episode's actions, which drive these columns to the object that starts at the goal's `entry`.

        With a `scatter`, they sweep to and fro through the object, between points about that far from it.
        """
        actions = [episode.actions.reshape(len(episode), -1).astype(np.float64) for episode in self._episodes]
        moves = np.concatenate([np.diff(flat(one, "observation")[:, candidate], axis=0) for one in self._episodes])
        response = np.linalg.lstsq(delayed(actions, self._delay), moves, rcond=None)[0]
        steering = np.linalg.pinv(response, rcond=0.05)
        taken: list[np.ndarray] = []
        aside = np.zeros(len(candidate))

        def choose(observations: Observations) -> np.ndarray:
            position = observations["observation"].reshape(1, -1)[:, candidate]
            position = position + sum(action @ response for action in taken[::-1][: self._delay])
            target = np.delete(observations["achieved_goal"], skipped)[None, entry : entry + len(candidate)]
            if scatter and len(taken) % _SWEEP_STEPS == 0:
                aside[:2] = rng.normal(0, scatter, 2)
            action = (target + aside - position) @ steering * (len(taken) >= _SETTLING_STEPS)
            action /= max(np.abs(action).max(), 1)
            # The noise keeps it from resting on top of the object.
            taken.append(rng.normal(action, _TRIAL_NOISE).clip(-1, 1).astype(np.float32))
            return taken[-1]

        return choose

    def verdict(self, episodes: Sequence[Episode]) -> Candidate | None:
        """The candidate that the contacts in these episodes bear out, if any."""
        moments = self._contacts(episodes)
        if len(moments) < _FEWEST_CONTACTS or not self.candidates:
            return None
        observations = np.array([flat(episode, "observation")[row] for episode, row in moments])
        achieved = np.array([flat(episode, "achieved_goal")[row] for episode, row in moments])

        def nearness(candidate: Candidate) -> float:
            return float(np.quantile(_gaps(candidate, observations, achieved), 0.8) / self._usual_gap(candidate))

        # Among many scattered candidates one may fit a few contacts by chance, so those need more and better ones.
        def score(candidate: Candidate) -> float:
            return nearness(candidate) * (1 if _in_order(candidate) else 1.25)

        best = [min(group, key=score) for _, group in itertools.groupby(self.candidates, len)]
        # A wider candidate says more, so it wins unless its last column clearly spoils it.
        limit = min(_NEAR, 1.5 * min(map(nearness, best)))

        def fits(candidate: Candidate) -> bool:
            # A wrist keeps its distance from the object along the tool's axis, but is still nearer than usual.
            last = candidate[-1], len(candidate) - 1
            at_contact, usual = (
                np.median(np.abs(seen[:, last[0]] - goals[:, last[1]]))
                for seen, goals in ((observations, achieved), (self._observations, self._achieved))
            )
            return nearness(candidate) <= (_NEAR if _in_order(candidate) and at_contact < _NEAR * usual else limit)

        found = next(filter(fits, best), None)
        return found if found and (_in_order(found) or len(moments) >= 2 * _FEWEST_CONTACTS) else None

    def best_guess(self, episodes: Sequence[Episode]) -> Candidate | None:
        """A drawer or a door does not give way to a push, so trials may leave too few contacts to judge by.

        The likeliest candidate then serves, if it starts near the object and the trials could steer it there.
        """
        if len(self._contacts(episodes)) >= 2 * _FEWEST_CONTACTS or not self.candidates:
            return None
        likeliest = self.candidates[0]
        usual = self._usual_gap(likeliest)
        gaps = (_gaps(likeliest, flat(one, "observation"), flat(one, "achieved_goal")) for one in episodes)
        arrivals = sum(np.median(own[len(own) // 2 :]) < _NEAR * usual for own in gaps)
        plausible = _in_order(likeliest) and usual < 2 * self._goal_distance
        return likeliest if plausible and arrivals >= _FEWEST_CONTACTS else None

    def object_size(self, effector: Candidate, episodes: Sequence[Episode]) -> float | None:
        """How far from the object's centre the effector usually is while that moves."""
        paths = [(flat(one, "observation")[1:], flat(one, "achieved_goal")) for one in episodes]
        gaps = [_gaps(effector, seen, path[1:])[distances(path, 1) > self._tolerance] for seen, path in paths]
        return float(np.median(np.concatenate(gaps))) if any(map(len, gaps)) else None

    def _contacts(self, episodes: Sequence[Episode]) -> list[tuple[Episode, int]]:
        """Of the goal's first position, since its later entries may be other objects."""
        paths = ((one, flat(one, "achieved_goal")[:, :3]) for one in episodes)
        return [(one, row) for one, path in paths for row in contacts(path, self._tolerance)]

    def _usual_gap(self, candidate: Candidate) -> float:
        return max(float(np.median(_gaps(candidate, self._observations, self._achieved))), self._tolerance)

    def _position_columns(self) -> list[int]:
        """Columns that move while the object rests, keep their value like a position, and lie near the object."""
        paths = [flat(episode, "observation") for episode in self._episodes]
        resting = np.concatenate([distances(flat(one, "achieved_goal"), _STRIDE) for one in self._episodes])
        resting = resting <= self._tolerance
        if not resting.any():
            return []
        strides = np.concatenate([path[_STRIDE:] - path[:-_STRIDE] for path in paths])
        steps = np.concatenate([np.diff(path, axis=0)[: max(len(path) - _STRIDE, 0)] for path in paths])
        stride, step = (np.median(np.abs(changes[resting]), 0) for changes in (strides, steps))
        # A real movement grows with time, and noise does not.
        moves = (stride > 1.4 * step) & (stride > 2e-3 * self._goal_distance)
        # After a held action, a velocity has little to do with what it was.
        persists = strides.var(0) < 1.2 * self._observations.var(0)
        gaps = np.abs(self._observations[:, :, None] - self._achieved[:, None, :3]).mean(0).min(1)
        columns = sorted(np.flatnonzero(moves & persists).tolist(), key=gaps.__getitem__)[: 2 * _MOST_COLUMNS]
        return sorted([column for column in columns if not self._is_offset(column, columns)][:_MOST_COLUMNS])

    def _is_offset(self, column: int, others: list[int]) -> bool:
        """Whether the column is the offset between the object and one of the others, which is then the effector."""
        own = self._observations[:, column]
        if len(self._episodes) < 2:
            return False
        firsts = np.cumsum([0] + [len(episode) + 1 for episode in self._episodes[:-1]])
        for axis, sign in itertools.product(self._achieved.T[:3], (1, -1)):
            errors = (self._observations[:, others] - (axis + sign * own)[:, None]).std(0)
            for other in np.array(others)[errors < min(0.05 * own.std() + self._tolerance / 2, axis.std() / 2)]:
                # Either of the two may be the offset. At reset, the offset varies with the object.
                starts = self._observations[firsts][:, [column, other]]
                own_share, other_share = np.abs(np.cov(axis[firsts], starts, rowvar=False)[0, 1:])
                if own_share > other_share:
                    return True
        return False

    def _implausibility(self, candidate: Candidate) -> float:
        gap = float(_gaps(candidate, self._observations, self._achieved).mean())
        return gap / 2 if _in_order(candidate) else gap


def _in_order(candidate: Candidate) -> bool:
    return candidate == tuple(range(candidate[0], candidate[0] + len(candidate)))


def _gaps(candidate: Candidate, observations: np.ndarray, achieved: np.ndarray) -> np.ndarray:
    return lengths(from_effector(observations, candidate, achieved))
