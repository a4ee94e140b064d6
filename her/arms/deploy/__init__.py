"""Runs a task file's policy on a robot."""
