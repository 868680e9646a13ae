"""One reader per export format, with `read_export(sources, builder)` and, if detectable, `matches_format`."""
