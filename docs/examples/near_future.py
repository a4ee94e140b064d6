"""A goal strategy: hindsight goals from the near future, and from further off as learning goes on.

her train --env FetchPush-v4 --relabel near_future:NearFuture
"""

import numpy as np


class NearFuture:
    def __init__(self, growth=1e-4):
        self.growth = growth
        self.goals_made = 0

    def __call__(self, replay, steps, rng):
        self.goals_made += len(steps)
        reach = 2 + int(self.growth * self.goals_made)
        later = rng.integers(1, np.minimum(replay.steps_left(steps), reach) + 1)
        return replay.achieved(steps, later)

    # With these two, checkpoints keep the count.
    def state_dict(self):
        return {"goals_made": self.goals_made}

    def load_state_dict(self, state):
        self.goals_made = state["goals_made"]
