"""Task lookup and checks, batched stepping, rollouts and upstream fixes."""
