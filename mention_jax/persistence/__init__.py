"""The model directory, the journal, and migrations of older formats."""
