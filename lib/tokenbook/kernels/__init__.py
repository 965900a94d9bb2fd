"""Kernels: the matrix products, number formats and hardware choices beneath the model."""
