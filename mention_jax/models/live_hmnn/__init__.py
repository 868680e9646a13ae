"""live-hmnn."""
