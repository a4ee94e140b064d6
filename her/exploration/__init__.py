"""How training episodes are played: the probe, noise, and guides that lead the robot to its object."""
