"""Galleries of enrolled people. `galleries.Galleries` is the way in."""

MOST_CANDIDATES = 100
