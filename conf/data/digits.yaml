# Handwritten digits of 8 x 8 pixels (Alpaydin and Kaynak; UCI), as scikit-learn ships them.
name: digits
test_fraction: 0.25
validation_fraction: null  # of the training rows; null is 0, or 0.1 for a model with patience, or 0.2 in a sweep
flip: 0.0  # the fraction of the training labels to change to another class
