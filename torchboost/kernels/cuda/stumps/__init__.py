"""The Triton engine for two-class stumps, which updates its histograms incrementally from round to round.

`engine` launches the kernels. A round runs `search` to find the split, `weights` to reweight the rows, and `histograms`
to apply the weight changes. The kernels' parameters are bound by name from `StumpEngine.arguments`, so most are named
after the fields of `SortedIndex` and of the tuples in `stump_tables`.
"""
