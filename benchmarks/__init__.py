"""Checks, then times, every kernel beside its peers. See docs/benchmarks.md."""
