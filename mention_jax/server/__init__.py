"""The HTTP server, its journal of changes, and its page."""
