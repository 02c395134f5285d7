"""Many launches of one source: their space, their execution and their ranking."""
