# Ten Gaussian features; the label says whether their sum of squares is above its median.
name: hastie
rows: 2000
test_rows: 10000
validation_fraction: null  # of the training rows; null is 0, or 0.1 for a model with patience, or 0.2 in a sweep
flip: 0.0  # the fraction of the training labels to change to another class
