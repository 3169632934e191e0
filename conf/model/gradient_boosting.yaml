name: gradient_boosting
rounds: 500
learning_rate: 0.05  # in (0, 2]
loss: log  # or exponential; to regress, squared, absolute, huber or quantile
quantile: null  # for quantile (0.5) and huber (0.9)
l2: 0.1
row_share: 1.0  # the fraction of the rows that each tree samples
feature_share: 0.3  # the fraction of the features that each split samples
seed: ${seed}
depth: 12
max_leaves: 32
min_leaf_rows: null  # 1, or up to 20 for absolute, huber and quantile, or if row_share < learning_rate
exact: false  # true also tries the thresholds inside each of the 256 bins
patience: null  # stop after this many rounds without a better validation metric, and keep the best round
monitor: null  # the metric for patience: loss or rmse; to classify, loss, error, brier, log_loss or auc
class_weight: null  # balanced, or a mapping such as {spam: 5}
