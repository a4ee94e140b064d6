"""Plots, tables, videos and trackers."""
