"""Measures a policy's success rate, and how much change it tolerates."""
