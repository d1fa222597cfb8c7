"""Bursts and `virtface watch`: their errors for each visit, their speed and their memory."""
