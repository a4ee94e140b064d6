"""`her new`: writes a task file for a bare model."""
