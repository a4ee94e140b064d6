"""Runs a task file's policy on an arm with one webcam, real or simulated. Poses here are 4x4 matrices."""
