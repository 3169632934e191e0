"""Prediction kernels, which evaluate fitted stumps and trees on raw feature values.

They apply all learners to one block of rows before the next, so that each row is loaded from memory only once.
"""
