"""A simulated GPU as its driver shows it: memory, modules and launches."""
