"""A task file: what it says, its scene, and its simulator."""
