"""Speed, measured beside what a user would do instead. docs/benchmarks.md has the figures."""
