"""The tree engine for the CPU. `driver` runs the steps of a tree.

For split finding, `search` scores the candidates through `scans` and `screening`, and `splits` selects the best.
"""
