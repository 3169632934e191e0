"""Weak learners: how they are grown, stored and evaluated.

- Growing: `protocols` defines what the boosting loop requires, and `stump_grower`, `tree_grower` and `custom` implement
  it. They read the training `rows` through `binning`, and use `feature_parallel` on several processes. Split finding
  itself is in the engines of `torchboost.kernels`.
- Storing: `trees`, `stumps`, `thresholds` and `custom`.
- Evaluating: `predictor`; `exportable` for traced graphs; `soft_trees` for gradients.
"""
