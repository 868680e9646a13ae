"""The `mention-jax` command."""
