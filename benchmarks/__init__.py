"""virtface against its peers, in one run on the same photos and cores: `python -m benchmarks`."""
