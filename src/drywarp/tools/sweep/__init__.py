"""`drywarp sweep`: predicts each variant of a kernel in a tuning space, and ranks them."""
