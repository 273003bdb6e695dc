"""Checks results, then times detops and its peers. Run `python -m benchmarks --help`."""
