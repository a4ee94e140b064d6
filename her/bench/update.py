"""Updates a second with the paper's networks, beside the matrix multiply's bound."""

import itertools

import torch

from her.agents.hindsight.batches import BatchLayout
from her.algos.ddpg_her import Learner
from her.bench.timing import Contestant, median_rates, timed
from her.engine.comm import Communicator
from her.engine.context import Context
from her.engine.device import denormals_flushed
from her.networks.mlp import multiply
from her.run.config import resolve

PUSH = BatchLayout(inputs=25 + 3, actions=4)


def paper_learner(device: torch.device, graphs: bool = False) -> Learner:
    settings = resolve({"preset": "paper"}, None)[1]
    learner = Learner(settings, PUSH, Context(Communicator(), 1, device, seed=0, cuda_graphs=graphs))
    learner.bounds.copy_(torch.tensor([-50.0, 0.0]))
    return learner


def random_batches(count: int, size: int = 256) -> torch.Tensor:
    batches = torch.randn(count, size, PUSH.width, generator=torch.Generator().manual_seed(0))
    batches[..., PUSH.action].tanh_()
    batches[..., PUSH.reward].sign_().clamp_(max=0)
    batches[..., PUSH.discount] = 0.98
    return batches


def flops(learner: Learner) -> int:
    """Of the matrix products that one update of both networks cannot do without."""
    actor, critic = ([a * b for a, b in itertools.pairwise(net.sizes)] for net in (learner.actor, learner.critic))
    forward = 2 * sum(actor) + 3 * sum(critic)  # the targets, Q(s, a), the actor and Q(s, actor)
    to_weights = sum(actor) + sum(critic)
    to_inputs = sum(actor[1:]) + 2 * sum(critic[1:]) + learner.actor.sizes[-1] * learner.critic.sizes[1]
    return 2 * len(learner.batch) * (forward + to_weights + to_inputs)


def autograd_update(learner: Learner, batch: torch.Tensor) -> None:
    learner.online.grads.zero_()
    critic_loss, actor_loss = learner.losses(batch)
    critic_loss.backward(inputs=list(learner.critic.parameters()))
    actor_loss.backward(inputs=list(learner.actor.parameters()))
    learner.adam.step(2)


def measure(rounds: int, rivals: dict[str, Contestant]) -> dict[str, float]:
    cpu, batches = torch.device("cpu"), random_batches(8)
    tuned, plain, turns = paper_learner(cpu), paper_learner(cpu), itertools.cycle(batches)
    left, right, product = torch.randn(3, 256, 256)
    updates_a_product = 2 * 256**3 / flops(tuned)

    def tuned_updates() -> None:
        with denormals_flushed():
            tuned.learn(batches, 0)

    contestants = {
        "tuned": timed(tuned_updates, 1, len(batches)),
        "bound": timed(lambda: multiply(left, right, product), 160, updates_a_product),
        "autograd": timed(lambda: autograd_update(plain, next(turns)), len(batches)),
    }
    return median_rates(contestants | rivals, rounds) | {"gflop": flops(tuned) / 1e9}
