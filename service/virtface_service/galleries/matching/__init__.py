"""Verifies and identifies. Nothing here writes."""
