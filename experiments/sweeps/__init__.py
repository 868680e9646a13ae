"""Cached evaluation runs, grids and plots for `papers` and `cmpmf_sweep`."""
