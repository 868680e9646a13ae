"""Readers of Parquet, JSON and delimited tables of posts, drafts and profiles."""
