"""What the tests and the benchmarks share: real servers, and the models that they run."""
