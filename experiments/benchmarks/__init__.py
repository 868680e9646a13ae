"""The individual benchmarks that `bench` and `bench_gpu` run."""
