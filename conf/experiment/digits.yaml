# @package _global_
# python -m torchboost.train +experiment=digits
# Ten classes, by SAMME on trees.
defaults:
  - override /data: digits

model:
  algorithm: discrete
  depth: 6
