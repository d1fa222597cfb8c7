"""`virtface prepare`: raw photos to training crops. Needs no torch."""
