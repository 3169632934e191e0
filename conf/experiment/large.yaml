# @package _global_
# python -m torchboost.train +experiment=large
defaults:
  - override /data: waves

data:
  rows: 1000000
  test_rows: 100000
model:
  rounds: 1000
