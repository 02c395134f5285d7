"""NVIDIA's kernels: CUDA C++, PTX, cubins and fatbins."""
