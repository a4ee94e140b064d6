import numpy as np


def far_from_landmarks(observations, actions):
    """For simple_spread: the share of agents with no landmark within 0.3, for each row."""
    offsets = np.stack([seen[:, 4:10].reshape(-1, 3, 2) for seen in observations.values()])
    return (np.linalg.norm(offsets, axis=-1).min(-1) > 0.3).mean(0)
