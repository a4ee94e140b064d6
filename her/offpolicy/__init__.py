"""What off-policy hindsight algorithms share: settings, the cycle, batches and exploration."""
