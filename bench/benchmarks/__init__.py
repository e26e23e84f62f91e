"""The asv suites: time and peak memory of fastnn alone, to follow across commits."""
