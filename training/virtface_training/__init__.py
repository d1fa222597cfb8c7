"""Training of face embeddings. The `virtface train`, `prepare` and `export` commands are its interface."""
