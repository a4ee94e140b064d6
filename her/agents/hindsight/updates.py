"""Trains a learner: the gradients of its losses, their mean over ranks, Adam, and the targets."""

import copy
import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from her.agents.hindsight.fast_ddpg import FastDdpg
from her.agents.hindsight.layout import BatchLayout
from her.agents.hindsight.learner import Batch, Learner
from her.agents.hindsight.settings import HindsightSettings
from her.agents.hindsight.vision import ImageInputs
from her.engine.context import Context
from her.engine.device import has_bfloat16
from her.engine.flat import copy_buffers, named_buffers
from her.engine.graphs import prepared
from her.engine.optimiser import Optimiser
from her.engine.seeding import Purpose, stream
from her.errors import InputError
from her.networks.custom import seeded_torch
from her.policies.custom_actor import Sizes

_TRIALS = 5
_BFLOAT16_ERROR = 0.25  # of a network's gradient; rounding alone gives a few hundredths


class Updates:
    def __init__(
        self,
        kind: type[Learner],
        settings: HindsightSettings,
        layout: BatchLayout,
        context: Context,
        images: ImageInputs | None = None,
    ) -> None:
        self._settings = settings
        self._layout = layout
        self._context = context
        hidden = (settings.hidden_size,) * settings.hidden_layers
        self.images = images
        added = images.online.added_inputs if images else 0
        sizes = Sizes(added + layout.input_size, layout.action_size, added + layout.state_size, hidden)
        with seeded_torch(stream(context.seed, Purpose.TORCH), context.device):
            self.learner = learner = kind(settings, sizes, stream(context.seed, Purpose.WEIGHTS), context.device)
        # The critics come first, so an update without the actor touches a prefix of each flat buffer.
        self._modules = [learner.critics, nn.ModuleList([learner.actor, learner.extra])]
        self._targets = [learner.target_critics, nn.ModuleList([learner.target_actor, copy.deepcopy(learner.extra)])]
        if images:
            images.online.attach(learner)
            self._modules[0] = nn.ModuleList([learner.critics, images.online])
            self._targets[0] = nn.ModuleList([learner.target_critics, images.target])
        self.optimiser = Optimiser(self._modules, self._targets, settings.learning_rate, context)
        self._trained = [[one for one in module.parameters() if one.requires_grad] for module in self._modules]
        self._buffers = named_buffers("online", self._modules)

        # Every tensor of an update stays in place, so that CUDA graphs can replay it.
        zeros = functools.partial(torch.zeros, device=context.device)
        self.batch = zeros(settings.batch_size, layout.width)
        self._noise = zeros(2, settings.batch_size, layout.action_size)
        self._sums = zeros(3)  # the critic's loss, Q and the actor's loss
        self.fast = None if images else FastDdpg.for_networks(learner, layout, self.batch)
        if context.device.type != "meta":
            self._try_losses()
        gradients = self.fast.gradients if self.fast else self._autograd
        # Indexed by whether the actor takes part.
        self.gradients = [self._prepared(gradients, with_actor) for with_actor in (False, True)]
        self.steps = [prepared(context, self.optimiser.adam.step, modules) for modules in (1, 2)]

    def update(self, batch: Tensor, with_actor: bool, noise: Tensor | None = None) -> None:
        """Gradients, one allreduce, one optimiser step."""
        self.batch.copy_(batch)
        if noise is not None:
            self._noise.copy_(noise)
        self.gradients[with_actor]()
        self.optimiser.average_gradients(1 + with_actor)
        self.steps[with_actor]()

    def learn(self, batches: Tensor, done: int) -> dict[str, float]:
        """One update for each batch, after `done` earlier ones. Returns the mean losses."""
        context = self._context
        count = len(batches)
        rng = stream(context.seed, Purpose.UPDATE, context.world.rank, done)
        schedule = self._settings.schedule(done, count)
        on_device = batches.to(context.device)
        noises = None
        if not self.fast:
            noises = torch.from_numpy(rng.standard_normal((count, *self._noise.shape), np.float32)).to(context.device)
        with seeded_torch(rng, context.device):  # for dropout and the like
            for number, (with_actor, move_targets) in enumerate(schedule):
                if self.images:
                    self.images.load(batches[number, :, self._layout.frames], rng)
                self.update(on_device[number], with_actor, None if noises is None else noises[number])
                if move_targets:
                    self.optimiser.move_targets(self._settings.polyak)
        self._average_buffers()
        critic_loss, value, actor_loss = self._take_sums()
        losses = {"critic_loss": critic_loss / count, "mean_q": value / count}
        actor_updates = sum(with_actor for with_actor, _ in schedule)
        return losses | ({"actor_loss": actor_loss / actor_updates} if actor_updates else {})

    @torch.no_grad()
    def errors(self, batches: Tensor) -> Tensor:
        """Each sample's absolute TD error [updates, batch_size], under the networks as they are now."""
        learner = self.learner
        errors = []
        for module in self._modules:
            module.eval()
        for number, rows in enumerate(batches):
            if self.images:
                self.images.load(rows[:, self._layout.frames], np.random.default_rng(number))
            batch = self._named(rows.to(self._context.device), self._noise[0])
            next_action = learner.actor(batch.next_inputs)[:, : self._layout.action_size].tanh()
            target = learner.backed_up(batch, learner.value(batch.next_inputs, next_action))
            errors.append((learner.value(batch.inputs, batch.action) - target).abs()[:, 0])
        for module in self._modules:
            module.train()
        return torch.stack(errors)

    def tensors(self) -> dict[str, Tensor]:
        """What a checkpoint holds."""
        return self.optimiser.tensors() | self._buffers | named_buffers("target", self._targets)

    def _prepared(self, gradients: Callable[[bool], None], with_actor: bool) -> Callable[[], None]:
        """A graph replays kernels and no Python, so it would freeze a counter or a schedule in a user's code."""
        settings, context = self._settings, self._context
        if self.learner.capturable and not (settings.critic or settings.actor):
            return prepared(context, gradients, with_actor)
        if context.cuda_graphs and with_actor:
            context.world.note("note: your own networks and losses run eagerly. Only Adam's step is a CUDA graph.")
        return functools.partial(gradients, with_actor)

    def _autograd(self, with_actor: bool) -> None:
        self.optimiser.online.grads.zero_()
        batch = self._named(self.batch, self._noise[0])
        loss, value = self.learner.critic_loss(batch)
        (loss + self.images.online.loss(batch.inputs) if self.images else loss).backward(inputs=self._trained[0])
        self._sums[:2] += torch.stack([loss, value]).detach()
        if with_actor:
            loss = self.learner.actor_loss(batch._replace(inputs=batch.inputs.detach(), noise=self._noise[1]))
            loss.backward(inputs=self._trained[1])
            self._sums[2] += loss.detach()

    def _named(self, rows: Tensor, noise: Tensor) -> Batch:
        layout = self._layout
        spans = layout.inputs, layout.action, layout.next_inputs, layout.reward, layout.discount
        inputs, action, next_inputs, reward, discount = (rows[:, span] for span in spans)
        batch = Batch(inputs, action, next_inputs, reward, discount, noise)
        return self.images.seen(batch) if self.images else batch

    def _take_sums(self) -> list[float]:
        sums = self.fast.take_sums() if self.fast else self._sums.tolist()
        self._sums.zero_()
        return sums

    def _average_buffers(self) -> None:
        """Running statistics, as of batch norm, differ by rank. The targets take them as they are."""
        for buffer in self._buffers.values():
            mean = buffer.double().contiguous()
            self._context.group.mean_(mean)
            buffer.copy_(mean if buffer.is_floating_point() else mean.round())
        copy_buffers(self._modules, self._targets)

    def _try_losses(self) -> None:
        """Refuses losses that do not run, and uses a fast pass only if it gives their gradients."""
        rng = np.random.default_rng(0)
        before = {name: buffer.clone() for name, buffer in self._buffers.items()}
        self.learner.bounds.copy_(torch.tensor([-8.0, 4.0]))
        self.optimiser.target.values.mul_(0.9)
        # Rounding can put a unit on the other side of a ReLU's kink, which spoils that one trial.
        if not any(self._passes_trial(rng) for _ in range(_TRIALS)):
            self.fast = None
        self._take_sums()
        self.learner.bounds.zero_()
        self.optimiser.target.values.copy_(self.optimiser.online.values)
        for name, buffer in self._buffers.items():
            buffer.copy_(before[name])

    def _passes_trial(self, rng: np.random.Generator) -> bool:
        # Sizes vary by row, and some targets are clipped, so that any change to a loss shows.
        rows = rng.standard_normal(self.batch.shape) * rng.uniform(0.1, 5, (len(self.batch), 1))
        self.batch.copy_(torch.from_numpy(rows))
        self._noise.copy_(torch.from_numpy(rng.standard_normal(self._noise.shape)))
        try:
            with torch.enable_grad(), seeded_torch(copy.deepcopy(rng), self._context.device):
                self._autograd(with_actor=True)
        except Exception as error:
            if self._context.device.type == "cuda" and "device" in str(error):
                raise InputError(
                    f"Your network or losses use a tensor that is not on {self._context.device}: {error!r}. Keep it in "
                    "an attribute of the network, or make it with device=inputs.device."
                ) from error
            raise InputError(
                f"The losses of {type(self.learner).__name__} fail on a first batch: {error!r}. critic_loss(batch) "
                "must return the loss and the mean Q, and actor_loss(batch) the loss, each as a tensor of one number."
            ) from error
        if not self.fast:
            return True
        expected = self.optimiser.online.grads.clone()
        with seeded_torch(rng, self._context.device):  # a critic with dropout drops the same units again
            self.fast.gradients(with_actor=True)
        agrees = bool((self.optimiser.online.grads - expected).norm() <= 1e-4 * expected.norm())  # not for NaN
        if agrees and self._settings.bfloat16 and not self._settings.critic and has_bfloat16(self._context.device):
            self.batch.copy_(torch.from_numpy(rows))
            self._try_bfloat16(expected)
        return agrees

    def _try_bfloat16(self, expected: Tensor) -> None:
        rounded = FastDdpg(self.learner, self._layout, self.batch, bfloat16=True)
        self.optimiser.online.grads.zero_()
        rounded.gradients(with_actor=True)
        networks = (
            grads.tensor_split(self.optimiser.online.ends[:-1]) for grads in (self.optimiser.online.grads, expected)
        )
        if all((own - right).norm() <= _BFLOAT16_ERROR * right.norm() for own, right in zip(*networks, strict=True)):
            self.fast = rounded
        else:
            self._context.world.note("note: bfloat16 gives wrong gradients here, so the updates stay in float32.")
