"""Readers that convert tables and platform exports to a `Corpus`."""
