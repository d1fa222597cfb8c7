"""Galleries of enrolled people. Each package here does one job, and `Deployment` holds the way in to each."""

MOST_CANDIDATES = 100
