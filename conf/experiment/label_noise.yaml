# @package _global_
# python -m torchboost.train +experiment=label_noise
# Three boosters on the same flipped labels, with the same rounds and depth. The test labels stay true.
defaults:
  - /model@rivals.logitboost: logitboost
  - /model@rivals.gradient_boosting: gradient_boosting
  - override /data: hastie
  - _self_

data:
  flip: 0.1
model:
  rounds: 400
  algorithm: real  # a real value for each leaf, as the rivals have
rivals:
  logitboost:  # differs from the model in its loss
    rounds: ${model.rounds}
    depth: ${model.depth}
  gradient_boosting:  # differs from LogitBoost in its short, regularized steps
    rounds: ${model.rounds}
    depth: ${model.depth}
    learning_rate: 0.1
    l2: 1.0
    feature_share: 1.0
