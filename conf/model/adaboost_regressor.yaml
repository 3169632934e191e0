name: adaboost_regressor
rounds: 50
learning_rate: 1.0  # in (0, 2]
loss: linear  # or square, exponential
depth: 3
max_leaves: null
min_leaf_rows: 1
exact: true  # false splits at bin boundaries only
patience: null  # stop after this many rounds without a better validation metric, and keep the best round
monitor: null  # the metric for patience: rmse
