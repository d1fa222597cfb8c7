"""Galleries, the HTTP API, its client and the `virtface` command."""
