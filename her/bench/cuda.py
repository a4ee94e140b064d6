"""Checks the CUDA learner against the CPU's, and times it eagerly and as graphs."""

import functools
from typing import Any

import torch

from her.algos import ddpg_her
from her.bench.timing import median_rates, timed
from her.bench.update import paper_learner, random_batches
from her.engine.comm import Communicator
from her.engine.context import Context
from her.envs.task import Task
from her.run.config import resolve

TOLERANCE = 1e-3  # of the largest value compared


def measure(device: torch.device, rounds: int) -> dict[str, Any]:
    cpu, batches = torch.device("cpu"), random_batches(8)
    learners = {"cpu": paper_learner(cpu), "eager": paper_learner(device)}
    learners["graphs"] = paper_learner(device, graphs=device.type == "cuda")
    errors = {"eager": 0.0, "graphs": 0.0}
    reference = learners["cpu"]
    for batch in batches:  # enough for capture to happen
        # Each update starts from the CPU's state: Adam would magnify rounding in gradients near 0.
        before = {name: tensor.clone() for name, tensor in reference.tensors().items()}
        reference.update(batch, with_actor=True)
        for name in errors:
            for key, tensor in learners[name].tensors().items():
                tensor.copy_(before[key])
            learners[name].update(batch.to(device), with_actor=True)
            pairs = (
                (learners[name].online.grads, reference.online.grads),
                (learners[name].adam.mean, reference.adam.mean),
            )
            errors[name] = max(errors[name], *(_relative_error(*pair) for pair in pairs))
    errors["replay"] = _relative_error(_sampled_on(device), _sampled_on(cpu))
    # `learn` ends by reading its losses, which waits for the device.
    contestants = {
        name: timed(functools.partial(learner.learn, batches.to(learner.batch.device), 0), 5, len(batches))
        for name, learner in learners.items()
    }
    return {
        "updates_per_second": median_rates(contestants, rounds),
        "captured": getattr(learners["graphs"].gradients[True], "captured", False),
        "errors": errors,
        "agrees": all(error <= TOLERANCE for error in errors.values()),
    }


def _relative_error(found: torch.Tensor, expected: torch.Tensor) -> float:
    return float(((found.cpu() - expected).abs().max() / expected.abs().max()).nan_to_num(nan=float("inf")))


def _sampled_on(device: torch.device) -> torch.Tensor:
    """The normaliser after one cycle on Push: it has seen steps stored, relabelled and read on the device."""
    task = Task("FetchPush-v4")
    settings = resolve({}, task.name)[1].for_task(task)
    agent = ddpg_her.build(settings, task, Context(Communicator(), 1, device, seed=0))
    agent.cycle()
    return torch.tensor([agent.policy.mean.tolist(), agent.policy.std.tolist()])
