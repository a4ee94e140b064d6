"""Values that change with the step count. None depends on a run's total, so extending a run changes no step."""


def linear(start: float, end: float, span: int, steps: int) -> float:
    return start + (end - start) * min(max(steps, 0) / span, 1)


def exponential(start: float, end: float, span: int, steps: int) -> float:
    """After `span` steps, 1% of the way is left."""
    return end + (start - end) * 0.01 ** (max(steps, 0) / span)
