"""The episode store and hindsight relabelling."""
