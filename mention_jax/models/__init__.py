"""The models, behind the interface in `base`."""
