# @package _global_
# python -m torchboost.train +experiment=textbook
defaults:
  - override /data: textbook

model:
  rounds: 3
print_rounds: true
