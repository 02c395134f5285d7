"""`drywarp occupancy`: the occupancy calculator, whose arithmetic is in `machine.occupancy`."""
