"""numeth beside its peers. `make bench` runs every topic, and regenerates docs/benchmarks.md."""
