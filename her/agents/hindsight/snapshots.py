"""Copies the learner's actor into NumPy policies: the latest one, and a running average of its weights."""

import copy
import functools
from typing import Any

import torch
from torch import Tensor

from her.agents.hindsight.parts import Parts
from her.agents.hindsight.updates import Updates
from her.engine.flat import FlatParameters, copy_buffers, named_buffers
from her.envs.task import Task
from her.networks import custom
from her.networks.normaliser import Normaliser
from her.policies.goal_policy import GoalPolicy
from her.policies.pixel_policy import PixelPolicy, without_state


class Snapshots:
    def __init__(self, task: Task, parts: Parts, updates: Updates, normaliser: Normaliser) -> None:
        self._task = task
        self._parts = parts
        self._learner = updates.learner
        self._normaliser = normaliser
        # The actor, and the network that it sees images through.
        self._latest: list[Any] = [updates.learner.actor, *([updates.images.online] if updates.images else [])]
        self._averaged = copy.deepcopy(self._latest) if parts.settings.average_share else []
        self._average = FlatParameters(self._averaged, updates.learner.device) if self._averaged else None

    @torch.no_grad()
    def average_in(self, weight: float) -> None:
        """Moves the averaged actor this far towards the latest."""
        if self._average:
            for averaged, latest in zip(self._averaged, self._latest, strict=True):
                for average, parameter in zip(averaged.parameters(), latest.parameters(), strict=True):
                    average.lerp_(parameter, weight)
            copy_buffers(self._latest, self._averaged)

    def policy(self, averaged: bool) -> GoalPolicy:
        task = self._task
        settings = self._parts.settings
        actor, *vision = self._averaged if averaged and self._averaged else self._latest
        mean, std = (tensor.cpu().numpy() for tensor in self._normaliser.mean_and_std())
        matrix = self._normaliser.whitening()
        whitening = None if matrix is None else matrix.cpu().numpy()
        spec = without_state(task.observation_spec) if task.camera else task.observation_spec
        name = settings.actor
        saved = custom.saved_actor(actor, name, settings.actor_kwargs, self._learner.actor_sizes) if name else None
        layers = [] if name else actor.arrays()
        own: dict[str, Any] = {"whitening": whitening, "custom_actor": saved, "action_range": settings.action_range}
        own |= {"planners": list(filter(None, self._parts.planners())), "settings": self._parts.kept}
        kind: Any = functools.partial(PixelPolicy, **vision[0].arrays()) if vision else GoalPolicy
        return kind(spec, task.action_spec, self._parts.inputs, mean, std, layers, **own)

    def tensors(self) -> dict[str, Tensor]:
        """What a checkpoint holds."""
        if not self._average:
            return {}
        return {"average_actor": self._average.values} | named_buffers("average", self._averaged)
