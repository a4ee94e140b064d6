"""Communication, devices, flat parameters and graph capture."""
