"""`Kernel` and `Report`: launches whose arguments are Python values."""
