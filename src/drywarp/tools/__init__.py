"""One package for each command beyond `run` and `profile`, with its result and its rendering."""
