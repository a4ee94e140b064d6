"""An open task: its spaces, its horizon, and the instances that play it."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from her.engine.seeding import Purpose, episode_seeds, stream
from her.engine.stepping import BatchedEnv
from her.envs import trials
from her.envs.batch import StockEnvs
from her.envs.layers import layer_of, own_wrappers, time_limit
from her.envs.rollout import Episode, play
from her.envs.source import Factory, Source
from her.envs.spaces import action_spec_for, task_observation_spec, unused_entries
from her.envs.team import Team
from her.errors import InputError, suggestion
from her.policies.actions import joined
from her.policies.observations import Observations, ObservationSpec
from her.robots.camera import Camera
from her.robots.ids import robot_in

# Their tasks are small, and share nothing. They are listed, not measured, since the width decides a run's episodes.
_LIGHT_PACKAGES = ("her.tasks", "gymnasium.envs.classic_control", "gymnasium.envs.toy_text", "mpe2")
_LIGHT_WIDTH = 16
_STOCK_WIDTH = 8  # few, because each may hold a whole model in memory


class Task:
    playable = True

    def __init__(
        self,
        source: Source | str | Factory,
        stock: bool = False,
        copies: int | None = None,
        images: bool = False,
        trained_on: ObservationSpec | None = None,
    ) -> None:
        """`copies` limits the instances that exist at once, and `images` says that a goal task's images are inputs.

        `trained_on` is how a stored policy reads observations. If that leaves entries out, so does this task.
        """
        self.source = source = source if isinstance(source, Source) else Source(source)
        self.name = source.name
        self.notes: list[str] = []
        self.recorded: list[Episode] = []  # if a run learns from these and not from the task
        self.recorded_as_stored: list[Episode] = []  # the same, before any mending
        self.unscored: str | None = None  # why recordings cannot be given new goals, if they cannot
        self.env: Any = source.make()  # the instance that is inspected and checked
        self.camera = layer_of(self.env, Camera)
        if self.camera and not images:
            raise InputError("Only ddpg-her, td3, sac and tqc learn from a camera. Choose one, or leave out --camera.")
        self.observation_spec = task_observation_spec(self.env, self.name, images, trained_on)
        self.shapes = self.observation_spec.shapes
        self.action_spec = action_spec_for(self.env.action_space, self.name)
        self.is_team = isinstance(self.env.unwrapped, Team)
        self.action_specs = {"action": self.action_spec}
        if self.is_team:
            self.action_specs = {str(agent): own for agent, own in self.env.unwrapped.action_spec.items()}
        if unused := unused_entries(self.env.observation_space, self.observation_spec, self.name):
            self.notes.append(f"note: the policy ignores these entries of the observation: {', '.join(unused)}.")
        self._light = type(self.innermost).__module__.startswith(_LIGHT_PACKAGES)
        self._open(self.env, copies)
        self.horizon = source.max_episode_steps or time_limit(self.env) or trials.observed_horizon(self)
        self.robot = robot_in(self.env)  # also inside wrappers
        self.as_shipped = self.batched = False  # the robot's own rewards apply; its simulator is in use
        bare = source.is_named and not (source.wrappers or own_wrappers(self.env))
        if bare and self.robot and self.robot.is_plain(self.name, source.kwargs):
            self._try_simulator(stock)

    @property
    def innermost(self) -> Any:
        """The environment that the task's author wrote."""
        return self.env.unwrapped.game.unwrapped if self.is_team else self.env.unwrapped

    @functools.cached_property
    def period(self) -> float | None:
        """The seconds between two actions, if the task has a `dt`."""
        step = getattr(self.innermost, "dt", None)
        if not (isinstance(step, float | np.floating) and 0 < step < np.inf):
            return None
        return round(float(step) * trials.action_repeat(self), 9)

    def random_episodes(self, count: int, horizon: int, envs: BatchedEnv | None = None) -> list[Episode]:
        return list(self.each_random_episode(count, horizon, envs))

    def each_random_episode(self, count: int, horizon: int, envs: BatchedEnv | None = None) -> Iterator[Episode]:
        """The same episodes on every rank and in every run, for checks."""
        choose = self.random_chooser(0)
        for seed in episode_seeds(count, 0, Purpose.CHECK):
            yield from play(envs or self.single, [seed], horizon, choose)

    def random_chooser(self, number: int) -> Callable[[Observations], np.ndarray]:
        """Uniform actions for one copy, in the task's units."""
        rng = stream(number, Purpose.CHECK)

        def choose(observations: Observations) -> np.ndarray:
            actions = [action_spec.sample(rng) for action_spec in self.action_specs.values()]
            return joined(actions) if self.is_team else actions[0]

        return choose

    def one_instance(self, env: Any = None) -> StockEnvs:
        """Steps this environment, or else a new one."""
        return StockEnvs(self.source.make, 1, self.observation_spec, env)

    def test_copies(self) -> None:
        """Falls back on one instance where a second cannot open, or would disturb the first."""
        if not (self.copies or self._light or self.robot) and (obstacle := trials.obstacle_to_copies(self)):
            self.notes.append(f"note: {self.name} runs as one instance, since {obstacle}. --copies sets the number.")
            # Closing one of two instances that share a world may end it for both, so all start afresh.
            for opened in (self._stock, self.env):
                with contextlib.suppress(Exception):
                    opened.close()
            self._open(self.source.make(), 1)

    def set_values(self, values: dict[str, Any]) -> None:
        """Sets attributes of every instance, now and later."""
        for name in values:
            if not self.env.has_wrapper_attr(name):
                hint = suggestion(name, dir(self.env.unwrapped))
                raise InputError(f"{self.name} has no attribute {name} to set.{hint}")
        self.source.values |= values
        for env in (self.env, *self._stock.instances):
            self.source.with_values(env)

    def reopen_for_rendering(self, mode: str, arguments: dict[str, Any]) -> None:
        """Makes `env` an instance that draws. The old one is closed first, since the task may allow only one."""
        if not self.source.borrowed:
            self.close()
            self._open(self.source.make_drawing(mode, arguments), 1)
        if self.env.render_mode != mode:
            self.env.unwrapped.render_mode = self.innermost.render_mode = mode

    def close(self) -> None:
        if not self.source.borrowed:
            if not self.copies:
                self.env.close()
            self._stock.close()

    def _open(self, env: Any, copies: int | None) -> None:
        self.env = env
        self.copies = copies
        self.single: BatchedEnv = self.one_instance(env)  # for checks
        # Unless `copies` limits them, training and evaluation get new instances, which no check has touched.
        width = copies or (_LIGHT_WIDTH if self._light else _STOCK_WIDTH)
        self._stock = StockEnvs(self._another, width, self.observation_spec, env if copies else None)
        self.envs: BatchedEnv = self._stock

    def _another(self) -> Any:
        env = self.source.make()
        if env.unwrapped is self.env.unwrapped:
            raise InputError(
                "The factory returned the same environment twice. Build a new one in each call, or set copies=1."
            )
        return env

    def _try_simulator(self, stock: bool) -> None:
        """Uses her's batched simulator and rewards, but only if they agree with the installed task."""
        assert self.robot
        options = self.env.unwrapped.model.opt
        flags = options.disableflags
        (theirs,) = self.random_episodes(1, 3)
        simulator = self.robot.simulator()
        (ours,) = self.random_episodes(1, 3, simulator)
        self.as_shipped = ours.matches(theirs, tolerance=1e-9)
        self.batched = self.as_shipped and not stock
        if self.batched:
            simulator.width = min(self.copies or simulator.width, simulator.width)
            self.envs = self.single = simulator
        else:
            options.disableflags = flags
        if not self.as_shipped:
            self.notes.append(f"note: {self.name} differs from the task as shipped, so it takes the stock path.")
