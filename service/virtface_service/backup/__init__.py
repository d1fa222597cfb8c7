"""One portable archive of a whole deployment: `archive` is its format, `save` writes it and `load` restores it."""
