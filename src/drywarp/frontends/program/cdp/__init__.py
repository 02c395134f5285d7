"""CUDA dynamic parallelism: the device runtime, by which kernels launch other kernels."""
