"""The boosting algorithms, and the trainer that runs a fit.

`trainer.Training` runs `loop.BoostingLoop` in batches of rounds. In each round a grower from `torchboost.learners`
fits a weak learner, and an algorithm (`adaboost_stumps`, `adaboost_trees`, `adaboost_r2` or `gradient`) computes its
leaf values and reweights the rows. Between batches the trainer applies `evaluation` and `early_stopping`.
"""
