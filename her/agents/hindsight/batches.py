"""Turns replay into a cycle's batches: relabelled, normalised and packed into one tensor."""

import functools
import itertools
import math
import sys
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from her.agents.hindsight.parts import Parts
from her.agents.hindsight.settings import HindsightSettings
from her.envs.task import Task
from her.exploration.reach import EffectorColumns, ReachFirst
from her.exploration.read_out import ReadOut
from her.networks.normaliser import Normaliser
from her.policies.observations import Observations
from her.replay import preferences
from her.replay.hindsight import Hindsight, RewardFunction, Transitions
from her.replay.store import Columns, ReplayBuffer
from her.replay.strokes import Strokes
from her.replay.view import Replay, uniform
from her.robots.mirror import Mirror

_PIECE, _IMAGE_PIECE = 4096, 512  # samples
_UNITLESS_MIN_STD = 0.01  # min_std is in the task's units


class BatchLayout:
    """The columns of a batch. Each input is followed by room for an action, so the critic needs no copy."""

    def __init__(self, inputs: int, actions: int, state: int = 0, images: int = 0) -> None:
        self.input_size = inputs
        self.action_size = actions
        self.state_size = state  # the inputs that come from the observation
        edges = itertools.pairwise(itertools.accumulate([0, inputs, actions, inputs, actions, 1, 1]))
        spans = list(itertools.starmap(slice, edges))
        self.inputs, self.action, self.next_inputs, self.next_action, self.reward, self.discount = spans
        self.pair = slice(0, self.action.stop)
        self.next_pair = slice(self.next_inputs.start, self.next_action.stop)
        self.frames = slice(self.discount.stop, self.discount.stop + 2 * images)  # their numbers: now, and next
        self.width = self.frames.stop


class Shapes:
    """The sizes and aids that follow from a task and its settings."""

    def __init__(self, task: Task, settings: HindsightSettings) -> None:
        observation, goal = (math.prod(task.shapes[key]) for key in ("observation", "desired_goal"))
        actions = math.prod(task.actions.shape)
        self.observation_spec = spec = task.observation_spec
        self.camera = task.camera
        self.columns = Columns(observation, 1 if spec.image_goals else goal, actions, list(spec.images))
        goal *= not spec.image_goals
        self.recipe = settings.input_recipe
        self.features = self.recipe.width(observation, goal)
        state = self.recipe.state_width(observation)
        self.reach = self.read_out = self.strokes = None
        if columns := settings.effector_columns(goal):
            effector = EffectorColumns(columns, settings.length_scale, settings.reach_distance)
            self.reach = ReachFirst(effector, observation, self.features - state)
            if settings.coast_distance:
                self.strokes = Strokes(columns, settings.coast_distance, settings.rest_tolerance)
        elif settings.learn_effector:
            self.read_out = ReadOut(observation, goal, actions, settings.length_scale, settings.rest_tolerance)
            self.reach = ReachFirst(self.read_out, observation, self.features - state)
        self.preferences = []
        if settings.moved_redraws:
            self.preferences.append(preferences.moved(settings.moved_redraws, settings.length_scale))
        if settings.lift_redraws:
            up = settings.lift_direction or [0, 0, 1]
            self.preferences.append(preferences.lifted(settings.lift_redraws, settings.length_scale, up))
        state_floor = settings.min_std if settings.state_min_std is None else settings.state_min_std
        self.min_std = [state_floor] * state + [settings.min_std] * (self.features - state)
        for column in self.recipe.magnified_columns(observation, goal):
            self.min_std[column] = _UNITLESS_MIN_STD
        self.mirror = Mirror(task.env, self.columns) if settings.mirror else None
        inputs = self.features + (self.reach.extra_inputs if self.reach else 0)
        self.layout = BatchLayout(inputs, actions, state, len(spec.images))


class Batches:
    def __init__(
        self,
        settings: HindsightSettings,
        shapes: Shapes,
        reward_function: RewardFunction,
        store: ReplayBuffer,
        demos: ReplayBuffer | None,
        parts: Parts,
    ) -> None:
        self.store = store
        self.demos = demos
        whitened = shapes.layout.state_size if settings.whiten else 0
        self.normaliser = Normaliser(shapes.features, shapes.min_std, store.device, whitened)
        self._settings = settings
        self._shapes = shapes
        spec = shapes.observation_spec
        goal_image = spec.shapes["desired_goal"] if spec.image_goals else None
        self._piece = _IMAGE_PIECE if goal_image else _PIECE
        self._most_for_normaliser = _IMAGE_PIECE if goal_image else sys.maxsize
        relabelling = functools.partial(
            Hindsight,
            reward_function,
            parts.strategy,
            settings.relabel_k,
            goal_image=goal_image,
            gamma=settings.gamma or 0,
        )
        self.hindsight = relabelling(settings.real_goal_share, settings.goal_noise)
        # Never another episode's goal: the action shown was not meant for it.
        self.demo_hindsight = relabelling(0)
        self._sampler = parts.sampler or self._preferring
        self._sampled: list[np.ndarray] = []  # the steps of the latest batches
        self._rewards: list[Tensor] = []  # and their rewards

    def diagnostics(self) -> dict[str, float]:
        share = self.hindsight.success_share
        return {} if share is None else {"relabelled_success": share.item()}

    def reward_range(self) -> tuple[Tensor, Tensor]:
        """Of the single steps in the latest batches. A batch's own column may hold the sum over several."""
        return torch.cat(self._rewards).aminmax()

    def newest_features(self, steps: int, rng: np.random.Generator) -> Tensor:
        """A relabelled sample of the newest steps, for the normaliser: it must know hindsight goals too."""
        draw = self.store.draw(min(steps, self._most_for_normaliser), rng, newest=steps)
        # The stroke needs millimetres, which the spread of a coasting object would hide.
        if self.store.strokes and (kept := self.store.in_stroke(draw.step)).any():
            draw = self.store.at(draw.step[kept])
        return self._features(self.hindsight.relabel(self.store, draw, rng).now)

    def demo_features(self, rng: np.random.Generator) -> Tensor:
        assert self.demos
        draw = self.demos.draw(min(self.demos.steps, self._most_for_normaliser, 100_000), rng)
        return self._features(self.demo_hindsight.relabel(self.demos, draw, rng).now)

    def sample(self, updates: int, rng: np.random.Generator) -> Tensor:
        """[updates, batch_size, layout.width], on the store's device."""
        size = self._settings.batch_size
        layout = self._shapes.layout
        aid = self._shapes.reach
        reaching = self._settings.reach_samples
        shown = self._settings.demo_samples
        self._statistics = *self.normaliser.mean_and_std(), self.normaliser.whitening()
        self._sampled.clear()
        self._rewards.clear()
        batches = torch.empty(updates, size, layout.width, device=self.store.device)
        # In pieces, so that the intermediate tensors stay small.
        for part in batches.split(max(self._piece // size, 1) if batches.is_cpu else updates):
            self._sampled.append(self._sampler(Replay(self.store), len(part) * (size - reaching - shown), rng))
            draw = self.store.at(self._sampled[-1])
            self._fill(part[:, reaching : size - shown], self.hindsight.relabel(self.store, draw, rng))
            if self.demos:
                draw = self.demos.draw(len(part) * shown, rng)
                self._fill(part[:, size - shown :], self.demo_hindsight.relabel(self.demos, draw, rng))
            if aid and reaching:
                steps, point = aid.sample(self.store, len(part) * reaching, rng)
                packed = self._packed(steps)
                aid.aim_(packed[:, layout.inputs], steps.now, point)
                aid.aim_(packed[:, layout.next_inputs], steps.after, point)
                part[:, :reaching] = packed.unflatten(0, (len(part), -1))
        return batches

    def images(self, numbers: np.ndarray) -> Observations:
        """Each image [batch_size, ...], for a batch's numbers of frames [batch_size, images]."""
        spec = self._shapes.observation_spec
        own = len(numbers) - self._settings.demo_samples
        images = {}
        for key, column in zip(spec.images, numbers.T, strict=True):
            images[key] = self.store.images(column[:own], spec.shapes[key])
            if self.demos:
                images[key] = np.concatenate([images[key], self.demos.images(column[own:], spec.shapes[key])])
        return images

    def set_errors(self, errors: Tensor) -> None:
        """Takes the TD errors [updates, batch_size] of the latest batches."""
        settings = self._settings
        own = errors[:, settings.reach_samples : settings.batch_size - settings.demo_samples]
        self.store.set_errors(np.concatenate(self._sampled), own.flatten().cpu().numpy())

    def _preferring(self, replay: Replay, count: int, rng: np.random.Generator) -> np.ndarray:
        """The built-in sampler."""
        return self.store.prefer(uniform(replay, count, rng), rng)

    def _fill(self, rows: Tensor, steps: Transitions) -> None:
        scale = self._settings.reward_scale
        steps = steps._replace(reward=scale * steps.reward, later_reward=scale * steps.later_reward)
        if self._shapes.mirror:
            self._shapes.mirror.reflect_(steps.now[::2])
            self._shapes.mirror.reflect_(steps.after[::2])
        rows.copy_(self._packed(steps).view(rows.shape))

    def _features(self, rows: Tensor) -> Tensor:
        columns = self._shapes.columns
        parts = rows[:, columns.observation], rows[:, columns.achieved], rows[:, columns.desired]
        if self._shapes.observation_spec.image_goals:  # their columns hold only numbers of frames
            parts = parts[0], rows[:, :0], rows[:, :0]
        return self._shapes.recipe.features(torch, *parts)

    def _packed(self, steps: Transitions) -> Tensor:
        shapes = self._shapes
        layout = self._shapes.layout
        packed = steps.now.new_zeros(len(steps.now), layout.width)
        for rows, span in ((steps.now, layout.inputs), (steps.after, layout.next_inputs)):
            inputs = shapes.recipe.normalise_(torch, self._features(rows), *self._statistics)
            packed[:, span.start : span.start + shapes.features] = inputs
        packed[:, layout.action] = steps.now[:, shapes.columns.action]
        self._rewards.append(steps.reward)
        packed[:, layout.reward] = (steps.reward + steps.later_reward)[:, None]
        packed[:, layout.discount] = (~steps.terminal * (self._settings.gamma or 0.0) ** steps.span)[:, None]
        if frames := shapes.columns.frames:
            packed[:, layout.frames] = torch.cat([steps.now[:, frames], steps.after[:, frames]], 1)
        return packed


def return_bounds(rewards: Sequence[float], gamma: float, horizon: int) -> tuple[float, float]:
    """What a return can be if every reward lies in this range. An episode may stop at once, so 0 is inside."""
    steps = horizon if gamma == 1 else 1 / (1 - gamma)
    return min(rewards[0], 0) * steps, max(rewards[1], 0) * steps
