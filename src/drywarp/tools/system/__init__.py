"""Several GPUs: collectives and copies over links, and steps that overlap them with kernels."""
