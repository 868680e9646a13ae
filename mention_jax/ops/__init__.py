"""Pure array operations: no I/O and no handles."""
