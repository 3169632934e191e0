# @package _global_
# python -m torchboost.train +experiment=margins
# Boosting long after the training error reaches zero, as in Schapire, Freund, Bartlett and Lee (1998).
defaults:
  - override /data: digits

model:
  rounds: 1000
  depth: 6
  algorithm: discrete  # whose normalized margins lie in [-1, 1]
track_margins: true
