"""Ragged arrays, Numba options, threads and garbage collection, for every other package."""
