# A table in a file. A column is given by its name, or by its position from 0; -1 is the last.
defaults:
  - _self_
  - /reading@_here_

name: file
path: ???
target: null  # the column to predict; only a LIBSVM file needs none
weight: null  # a column with each row's weight
drop: []  # columns to exclude
categorical: []  # columns to read as categories
numeric: []  # columns to read as numbers, even if they look like identifiers
test_path: null  # a second file with the same columns; without it, the test rows are split off
test_fraction: 0.25  # 0 trains on every row
validation_path: null
validation_fraction: null  # of the training rows; null is 0, or 0.1 for a model with patience, or 0.2 in a sweep
flip: 0.0  # the fraction of the training labels to change to another class
