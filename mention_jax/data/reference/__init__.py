"""The corpora of the results tables, rebuilt from their public repositories."""
