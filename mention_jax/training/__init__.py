"""The model-independent training driver."""
