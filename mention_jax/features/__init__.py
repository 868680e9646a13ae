"""Named features of a query and a candidate, declared in `schema`."""
