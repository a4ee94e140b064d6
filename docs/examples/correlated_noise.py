"""Exploration noise that drifts slowly (Ornstein-Uhlenbeck), and so carries the robot further than white noise.

her train --env FetchPush-v4 --explorer correlated_noise:CorrelatedNoise
"""

import numpy as np


class CorrelatedNoise:
    def __init__(self, deviation=0.4, correlation=0.7):
        self.deviation = deviation
        self.correlation = correlation

    def __call__(self, actions, moment, rng):
        fresh = rng.normal(0, self.deviation, actions.shape)
        if moment.time == 0:
            self.noise = fresh
        else:  # episodes run side by side, and some may have ended
            kept = self.correlation * self.noise[moment.episodes]
            self.noise[moment.episodes] = kept + np.sqrt(1 - self.correlation**2) * fresh
        return actions + self.noise[moment.episodes]
