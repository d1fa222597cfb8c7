"""Measures packs on a gallery's own people, and moves the gallery to another."""
