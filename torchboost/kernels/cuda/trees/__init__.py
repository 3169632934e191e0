"""Grows trees on the device.

For split finding, `scores` and `refine` score the candidates, and `splits` selects the best.
The kernels' parameters are named after the fields in `tree_tables` and `buffers`, and LAYOUT is a `ChannelLayout`.
"""
