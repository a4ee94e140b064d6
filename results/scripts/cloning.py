"""Plain behaviour cloning, as the baseline for offline training. Run it with --relabel none --moved-redraws 0."""

from torch import Tensor

import her


class Cloning(her.Learner):
    def critic_loss(self, batch: object) -> tuple[Tensor, Tensor]:
        nothing = 0 * next(self.critics.parameters()).sum()
        return nothing, nothing

    def actor_loss(self, batch: object) -> Tensor:
        return (self.actor(batch.inputs).tanh() - batch.action).square().mean()
