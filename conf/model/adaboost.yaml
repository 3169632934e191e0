name: adaboost
rounds: 200
learning_rate: 1.0  # in (0, 2]
algorithm: null  # discrete, real or gentle; null is discrete for two classes, and gentle for more
criterion: null  # error, gini or entropy; null is the default of the algorithm
smoothing: 1.0e-4  # for real and gentle
depth: 1
max_leaves: null
min_leaf_rows: 1
exact: true  # false splits at bin boundaries only
patience: null  # stop after this many rounds without a better validation metric, and keep the best round
monitor: null  # the metric for patience: error, loss, brier, log_loss or auc; null is log_loss for two-class stumps, else brier
class_weight: null  # balanced, or a mapping such as {spam: 5}
