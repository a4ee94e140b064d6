"""Networks, the normaliser and the loadable policy."""
