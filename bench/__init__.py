"""Benchmarks: `compare` times fastnn beside its peers, `benchmarks` holds the asv suites."""
