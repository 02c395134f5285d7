"""Predicts collectives and copies on several GPUs, and steps that overlap them with kernels."""
