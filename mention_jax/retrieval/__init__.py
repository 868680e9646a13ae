"""From drafts to a `QueryBatch`, and from it to candidates and their top k."""
