"""What a run writes and shows as it goes: metrics, progress and trackers."""
