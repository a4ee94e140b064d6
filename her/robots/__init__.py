"""All that knows the Fetch arm or the Shadow Hand."""
