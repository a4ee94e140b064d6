"""The networks' inputs. The same code computes them on NumPy arrays, on tensors, and in an exported graph."""

from her.inputs import contacts, goal, history, state  # noqa: F401 (a policy file finds only classes that are defined)
