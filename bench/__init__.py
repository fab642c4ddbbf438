"""The benchmarks: `make bench ARGS=--help`. Each scenario's docstring gives its method."""
