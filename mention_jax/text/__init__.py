"""Mention parsing, redaction and tokenization, for one text or for a column of texts."""
