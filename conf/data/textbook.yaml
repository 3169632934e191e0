# The ten points of the AdaBoost example in Li Hang's Statistical Learning Methods. There are no test rows.
name: textbook
validation_fraction: null  # of the training rows; null is 0, or 0.1 for a model with patience, or 0.2 in a sweep
flip: 0.0  # the fraction of the training labels to change to another class
