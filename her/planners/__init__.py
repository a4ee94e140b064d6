"""What a policy heads for next, when its networks cannot take the real goal as it is."""

from her.planners import carry, stages, waypoints  # noqa: F401 (a policy file finds only classes that are defined)
