"""Plots, tables and videos."""
