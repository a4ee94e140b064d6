"""The few operations that NumPy and torch spell differently. With these, one piece of code acts, learns and exports."""

import sys
from typing import Any

import numpy as np


def library(x: Any) -> Any:
    """numpy or torch, which the rest of the code calls `xp`."""
    return np if isinstance(x, np.ndarray) else sys.modules["torch"]


def like(x: Any, constant: np.ndarray) -> Any:
    """The constant, in a form that can be combined with x."""
    return constant if isinstance(x, np.ndarray) else x.new_tensor(constant)


def float32(x: Any) -> Any:
    return x.astype(np.float32) if isinstance(x, np.ndarray) else x.float()


def relu(x: Any) -> Any:
    return np.maximum(x, 0) if isinstance(x, np.ndarray) else x.relu()


def lengths(x: Any) -> Any:
    """Along the last axis."""
    return library(x).linalg.norm(x, axis=-1)


def clip_(x: Any, limit: float) -> Any:
    return x.clip(-limit, limit, out=x) if isinstance(x, np.ndarray) else x.clamp_(-limit, limit)
