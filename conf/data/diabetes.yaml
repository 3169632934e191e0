# A year's progress of diabetes (Efron, Hastie, Johnstone and Tibshirani), as scikit-learn ships it. For regression.
name: diabetes
test_fraction: 0.25
validation_fraction: null  # of the training rows; null is 0, or 0.1 for a model with patience, or 0.2 in a sweep
flip: 0.0  # for classes only
