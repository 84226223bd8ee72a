"""A seeded run of faults under steady writes and reads."""
