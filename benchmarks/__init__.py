"""Long runs and timings. docs/performance.md has their current results."""
