"""An aid with a setting, an input and a planner: the policy never heads further than a leash allows.

her train --env puck:Puck-v0 --aid leash:Leash --leash-length 0.4
"""

from dataclasses import dataclass

import her


def distances(xp, reading):
    offsets = reading.desired - reading.achieved
    return xp.sqrt((offsets * offsets).sum(1))[:, None]


@dataclass(frozen=True)
class Tension(her.Input):
    """How much of the leash the way to the goal takes up."""

    reads = ("achieved", "desired")
    units = ("none",)
    length: float

    def compute(self, xp, reading):  # xp is numpy or torch
        return (distances(xp, reading) / self.length).clip(0, 1)


@dataclass(frozen=True)
class Shortened(her.Planner):
    length: float

    def plan(self, xp, reading, memory):
        share = self.length / distances(xp, reading).clip(self.length)
        return reading.achieved + share * (reading.desired - reading.achieved), memory


class Leash(her.Aid):
    @dataclass(frozen=True)
    class Settings(her.Aid.Settings):  # each field is a flag, and is saved with the run
        leash_length: float = 0.5

    @classmethod
    def from_probe(cls, found):
        return {"leash_length": 4 * found.length_scale}

    @classmethod
    def policy_inputs(cls, settings, task):
        return [Tension(settings.leash_length)]

    def policy_planner(self):
        return Shortened(self.setup.settings.leash_length)
