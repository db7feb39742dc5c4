"""Benchmarks. Each figure is taken beside its peers, in one run; see docs/performance.md."""
