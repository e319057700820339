"""The CPU benchmark. Run `python -m benchmarks --help` from the repository root."""
