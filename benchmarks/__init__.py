"""Benchmarks: every figure is a ratio, or is compared, within one run."""
