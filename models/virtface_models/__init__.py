"""Photo to faces to embeddings, with model packs, thresholds and metrics."""
