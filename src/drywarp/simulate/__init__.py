"""Running and timing a launch."""
