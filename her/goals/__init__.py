"""What kind of thing a goal is. The methods take goals [n, size], as NumPy arrays or as tensors."""

from her.goals import angled, frames, parts, pose  # noqa: F401 (a policy file finds only classes that are defined)
