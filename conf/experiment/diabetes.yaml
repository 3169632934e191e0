# @package _global_
# python -m torchboost.train +experiment=diabetes
# Regression, by AdaBoost.R2.
defaults:
  - override /data: diabetes
  - override /model: adaboost_regressor

model:
  rounds: 50
  depth: 3
