"""Programs that use the package, for reading and running."""
