"""Checks a contender and then times it, for `python -m dsa_kernels check` and the benchmarks."""
