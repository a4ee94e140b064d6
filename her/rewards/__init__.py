"""Recomputing a reward for a new goal, and checking that against the task."""
