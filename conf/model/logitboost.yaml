name: logitboost
rounds: 200
learning_rate: 1.0  # in (0, 2]
l2: 0.0
depth: 1
max_leaves: null
min_leaf_rows: 1
exact: true  # false splits at bin boundaries only
patience: null  # stop after this many rounds without a better validation metric, and keep the best round
monitor: null  # the metric for patience: loss (the default), error, brier, log_loss or auc
class_weight: null  # balanced, or a mapping such as {spam: 5}
