"""CUDA graphs: their nodes, stream capture, executable graphs, and the memory that they own."""
