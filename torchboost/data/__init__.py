"""Converts user input in any supported form to a validated feature matrix, targets and sample weights."""
