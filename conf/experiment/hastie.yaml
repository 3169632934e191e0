# @package _global_
# python -m torchboost.train +experiment=hastie
# The setup of figure 10.2 in The Elements of Statistical Learning.
defaults:
  - override /data: hastie

model:
  rounds: 400
