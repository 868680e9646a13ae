"""Reference implementations (peers) that the benchmarks and experiments compare against."""
