"""Follows faces from frame to frame, so that each person gets one decision."""
