"""Turns the hazards that the engine finds into defects, each with what to do about it."""
