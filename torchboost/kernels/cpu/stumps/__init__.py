"""The Numba engine for two-class stumps, which updates its histograms incrementally from round to round.

`engine` is the Python interface, and `driver` is the kernel that it calls. A round runs `search` to find the split,
`weights` to reweight the rows, and `histograms` to apply the weight changes. See `stump_tables` for the shared arrays.
"""
