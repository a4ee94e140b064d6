"""Torch modules, and the tuned passes through them."""
