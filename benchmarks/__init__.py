"""Timings beside other libraries. Run `python -m benchmarks` in the checkout; see docs/benchmarks.md."""
