"""Data and tensor parallelism: one train step on many devices and processes."""
