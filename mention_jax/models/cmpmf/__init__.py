"""CMPMF, its variants and PMF."""
