"""The measurements behind `her bench`."""
