"""What the CUDA driver keeps for a process: memory, modules, streams and launches."""
