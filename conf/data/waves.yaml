# Gaussian features, a third of which act on a noisy label through sine waves.
name: waves
rows: 100000
test_rows: 25000
features: 50
classes: 2  # 0 gives a real-valued target, for regression
validation_fraction: null  # of the training rows; null is 0, or 0.1 for a model with patience, or 0.2 in a sweep
flip: 0.0  # the fraction of the training labels to change to another class
