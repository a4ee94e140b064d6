"""The training cycle, and the two families of algorithms that run on it."""
