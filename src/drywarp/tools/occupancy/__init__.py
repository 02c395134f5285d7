"""The occupancy calculator. `machine.occupancy` has its arithmetic."""
