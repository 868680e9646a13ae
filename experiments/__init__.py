"""Experiment and benchmark scripts. They run from a checkout and are not installed with the package."""
