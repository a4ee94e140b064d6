"""Whether a task bears several instances at once. A robot, a window or a shared physics client does not."""

import numpy as np

from her.envs.batch import seed_global_generators
from her.errors import InputError
from her.seeding import Purpose, episode_seeds
from her.stepping import BatchedEnv


def obstacle(first: BatchedEnv, others: BatchedEnv, action: np.ndarray) -> str | None:
    """Why there can be no others beside the first, or None. `action` is one valid action [1, ...]."""
    seeds = episode_seeds(2, 0, Purpose.CHECK)

    def first_step(in_company: bool) -> np.ndarray:
        first.reset(seeds[:1])
        if in_company:
            others.reset(seeds[1:])
        seed_global_generators(0)
        seen = first.step(action, np.array([0])).observations
        return np.concatenate([values.ravel() for values in seen.values()]).astype(np.float64)

    alone = first_step(False)
    again = first_step(False)
    try:
        in_company = first_step(True)
    except InputError:
        raise
    except Exception as error:
        return f"a second one failed with {error!r}"
    # A noisy task differs a little even from itself.
    disturbed = np.linalg.norm(in_company - alone) > 5 * np.linalg.norm(again - alone) + 1e-6 * np.linalg.norm(alone)
    return "its instances share one world" if disturbed else None
