"""Prioritised replay (Schaul et al. 2016), without importance weights: steps with large TD errors come more often.

her train --env FetchPush-v4 --sampler prioritised:Prioritised --sampler-kwargs alpha=0.4
"""

import numpy as np


class Prioritised:
    def __init__(self, alpha=0.6):
        self.alpha = alpha

    def __call__(self, replay, count, rng):
        errors = replay.errors().astype(float)
        known = np.isfinite(errors)
        # A step that has never been replayed ranks with the worst, and none may starve.
        priorities = (np.where(known, errors, errors[known].max(initial=1)) + 0.01) ** self.alpha
        return rng.choice(len(replay), count, p=priorities / priorities.sum())
