"""Reads a robot's model, and finds its parts."""
