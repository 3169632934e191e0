# The Wisconsin diagnostic breast cancer data (Wolberg, Street and Mangasarian; UCI), as scikit-learn ships it.
name: breast_cancer
test_fraction: 0.25
