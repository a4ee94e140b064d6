"""An arm that a task file describes: its model, its control, its simulator and its controller."""
