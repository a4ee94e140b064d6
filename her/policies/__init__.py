"""Saved policies. They use NumPy only, so they load without torch, MuJoCo or MPI."""
