# @package _global_
# python -m torchboost.train +experiment=breast_cancer
defaults:
  - override /data: breast_cancer
