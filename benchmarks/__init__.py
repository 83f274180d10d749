"""Benchmarks of gpjx beside its peers. Run `python -m benchmarks --help`."""
