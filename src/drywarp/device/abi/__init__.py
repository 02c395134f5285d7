"""How each vendor's driver loads a kernel, and what it passes to a launch."""
