"""Turns a batch's images into inputs, so that any learner and any network can train on pixels."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from her.agents.hindsight.learner import Batch, Learner
from her.agents.hindsight.parts import Parts
from her.envs.task import Task
from her.networks.layered import ImageEncoder
from her.networks.mlp import Mlp, copy_layers
from her.policies.convolutions import Encoder, image_stacks, stacked
from her.policies.observations import Observations
from her.policies.pixel_policy import PixelPolicy


def shifted(images: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Moves each image [n, channels, height, width] by up to `most` pixels, and repeats its edge into the gap."""
    # With channels last, each row is copied in one piece.
    padded = np.pad(images.transpose(0, 2, 3, 1), [(0, 0), (most, most), (most, most), (0, 0)], mode="edge")
    height, width = images.shape[2:]
    corners = rng.integers(2 * most + 1, size=(2, len(images))).T
    crops = [one[top : top + height, left : left + width] for one, (top, left) in zip(padded, corners, strict=True)]
    return np.stack(crops).transpose(0, 3, 1, 2)


class Vision(nn.Module):
    """The critics' loss trains the encoders, and the actor takes their features as they are (Yarats et al. 2021)."""

    def __init__(self, task: Task, parts: Parts, rng: np.random.Generator) -> None:
        super().__init__()
        spec = task.observation_spec
        self.stacks = image_stacks(spec)
        self.stack_shapes = [stacked(spec, spec.blank(), keys).shape[1:] for keys in self.stacks]
        self._encoders = [ImageEncoder(shape, rng) for shape in self.stack_shapes]
        self.encoders = nn.ModuleList(self._encoders)
        self.added_inputs = ImageEncoder.FEATURES * len(self.stacks)  # they come before the others

    def features(self, images: list[Tensor]) -> Tensor:
        return torch.cat([encoder(stack) for encoder, stack in zip(self._encoders, images, strict=True)], 1)

    def forward(self, inputs: Tensor, images: list[Tensor]) -> Tensor:
        return torch.cat([self.features(images), inputs], 1)

    def attach(self, learner: Learner) -> None:
        """Lets each network take its own share of what `forward` gives."""

    def loss(self, seen: Tensor) -> Tensor | float:
        """To add to the critics' loss, for what `forward` gave."""
        return 0.0

    def arrays(self) -> dict[str, Any]:
        """A pixel policy's own fields."""
        pairs = zip(self.stacks, self._encoders, strict=True)
        return {"encoders": [Encoder(keys, net.convolutions(), net.strides, net.mlp.arrays()) for keys, net in pairs]}

    def start_from(self, policy: PixelPolicy) -> None:
        for saved, encoder in zip(policy.encoders, self._encoders, strict=True):
            copy_layers(saved.convolutions + saved.head, encoder.layers())


class CameraVision(Vision):
    """The critics get the true inputs (Pinto et al. 2017). The actor gets an estimate, which is regressed on them."""

    hidden: Tensor
    placement: Tensor
    of_goal: Tensor

    def __init__(self, task: Task, parts: Parts, rng: np.random.Generator) -> None:
        super().__init__(task, parts, rng)
        assert task.camera
        state = parts.layout.state_size
        self._seen = [*task.camera.readings, *range(state, state + parts.inputs.goal.size)]
        self._width = len(parts.inputs.units)
        self._inputs = parts.layout.input_size
        self._clip = parts.settings.normalised_clip
        self.estimator = Mlp([self.added_inputs + len(self._seen), self._width], rng)
        self.estimator.weights[0].data.mul_(0.1)
        placement = torch.eye(self._width)[self._seen]
        self.register_buffer("placement", placement, persistent=False)
        self.register_buffer("hidden", 1 - placement.sum(0), persistent=False)
        self.register_buffer("of_goal", (torch.arange(self._width) >= state).float(), persistent=False)
        self.added_inputs = 0

    def forward(self, inputs: Tensor, images: list[Tensor]) -> Tensor:
        """The actor's inputs, and then the critics'."""
        true, extra = inputs[:, : self._width], inputs[:, self._width :]
        estimate = self.estimator(self.features(images), true @ self.placement.T)
        if extra.shape[1]:  # a sample that learns to reach has no goal
            estimate = estimate * (1 - extra[:, -1:] * self.of_goal)
        return torch.cat([torch.lerp(true, estimate, self.hidden), extra, inputs], 1)

    def attach(self, learner: Learner) -> None:
        width = self._inputs
        for actor in (learner.actor, learner.target_actor):
            actor.register_forward_pre_hook(lambda _, given: given[0][:, :width].clamp(-self._clip, self._clip))
        for critic in (*learner.critics, *learner.target_critics):
            critic.register_forward_pre_hook(lambda _, given: (given[0][:, width:].detach(), *given[1:]))

    def loss(self, seen: Tensor) -> Tensor:
        estimate, true = seen.chunk(2, 1)
        return (estimate - true).square().sum(1).mean() / self.hidden.sum()

    @torch.no_grad()
    def arrays(self) -> dict[str, Any]:
        ((weight, bias),) = self.estimator.layers()
        weight = weight * self.hidden
        weight[-len(self._seen) :] += self.placement  # what is seen passes through
        estimator = [(weight.cpu().numpy(), (bias * self.hidden).cpu().numpy())]
        return super().arrays() | {"estimator": estimator, "seen": self._seen}

    def start_from(self, policy: PixelPolicy) -> None:
        super().start_from(policy)
        copy_layers(policy.estimator, self.estimator.layers())


class ImageInputs:
    """A vision network with its target, and the images of the batch that is being learnt from."""

    def __init__(
        self,
        task: Task,
        parts: Parts,
        read: Callable[[np.ndarray], Observations],
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        """`read` gives the images for numbers of frames."""
        self._read = read
        self._spec = task.observation_spec
        self.online = (CameraVision if task.camera else Vision)(task, parts, rng)
        self.target = copy.deepcopy(self.online)
        self._shift = parts.settings.image_shift or 0
        # They stay in place, so that CUDA graphs can replay an update. Convolutions are quickest with channels last.
        blank = functools.partial(torch.empty, dtype=torch.uint8, device=device, memory_format=torch.channels_last)
        self._now = [blank(parts.settings.batch_size, *shape).zero_() for shape in self.online.stack_shapes]
        self._next = [buffer.clone() for buffer in self._now]

    def load(self, frames: Tensor, rng: np.random.Generator) -> None:
        """Takes a batch's numbers of frames: now, and then after its steps."""
        now, after = (self._read(half.cpu().numpy()) for half in frames.chunk(2, 1))
        for images, buffers in ((now, self._now), (after, self._next)):
            for keys, buffer in zip(self.online.stacks, buffers, strict=True):
                buffer.copy_(torch.from_numpy(shifted(stacked(self._spec, images, keys), self._shift, rng)))

    def seen(self, batch: Batch) -> Batch:
        with torch.no_grad():
            next_inputs = self.target(batch.next_inputs, self._next)
        return batch._replace(inputs=self.online(batch.inputs, self._now), next_inputs=next_inputs)
