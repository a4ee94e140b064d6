"""The loop over cycles, with its settings, its checkpoints and its resumes."""
