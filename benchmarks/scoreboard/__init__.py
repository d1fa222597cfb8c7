"""Both errors on real photos: `python -m benchmarks.scoreboard --help`."""
