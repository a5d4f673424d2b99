"""Benchmarks beside PyTorch and JAX, and the kit that tests and times tdsl on a GPU."""
