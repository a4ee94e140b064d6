"""Many runs at once: their plan, and running them here or on Slurm."""
