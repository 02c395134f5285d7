"""A kernel as its vendor's driver would load it."""
