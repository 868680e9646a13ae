"""The rules and the reconstructed baselines."""
