"""Generated data, small specs and process control that the tests and benchmarks share."""
