"""The loop over cycles, with its settings, evaluation, metrics, checkpoints and signals."""
