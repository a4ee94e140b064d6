"""Tells the user what is likely to go wrong with a task or a run."""
