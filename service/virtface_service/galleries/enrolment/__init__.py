"""Adds faces to a person. `enroller.Enroller` is the way in."""
