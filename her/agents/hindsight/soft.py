"""What SAC and TQC share: a Gaussian actor that is paid for its entropy."""

from dataclasses import dataclass

from torch import Tensor

from her.agents.hindsight.learner import Learner
from her.agents.hindsight.settings import HindsightSettings
from her.networks.gaussian import entropy_loss, squashed_sample
from her.settings import setting


@dataclass(frozen=True)
class SoftSettings(HindsightSettings):
    """The actor explores by its own spread, in place of `noise`."""

    temperature: float = setting(0.02, "sac, tqc: first weight of the entropy, which is then tuned", above=0)
    target_entropy: float = setting(-1.0, "sac, tqc: entropy to aim for, for each action dimension", high=0.69)


def soft_actor_loss(learner: Learner, batch: Tensor, noise: Tensor, target_entropy: float) -> Tensor:
    """The learner's first extra parameter is the log of its temperature."""
    inputs = batch[:, learner.layout.inputs]
    action, log_density = squashed_sample(learner.actor(inputs), noise)
    entropy = entropy_loss(learner.extra[0], log_density, target_entropy)
    return entropy - learner.value(inputs, action).mean() + learner.action_costs(batch, action)
