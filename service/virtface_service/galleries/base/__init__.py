"""What every job on a gallery needs: finding it, checking input, its search index and its stored faces."""
