defaults:
  - data: breast_cancer
  - model: adaboost
  - device: auto
  - override hydra/job_logging: none
  - _self_

seed: 0  # for synthetic data, the test split, flipped labels and a model's sampling
print_rounds: false  # print each round's learner, metrics and weights
track_margins: false  # record quantiles of margin / sum of alpha after each round
rivals: {}  # more models to fit on the same rows; add one with +model@rivals.NAME=logitboost
checkpoint_seconds: 30  # between checkpoints
resume: null  # a run directory to resume
sweep_metric: null  # the validation metric that ranks a sweep's jobs: auc, error, log_loss or rmse; null is auc or rmse

hydra:
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}_${data.name}
  sweep:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}_sweep
  # The run writes config.yaml itself, once it knows that no other run uses the directory.
  output_subdir: null
  callbacks:
    unused_directory:
      _target_: torchboost.cli.sweeps.UnusedDirectoryCallback
    sweep_start:
      _target_: torchboost.cli.sweeps.SweepStartCallback
  job:
    chdir: false
  help:
    app_name: python -m torchboost.train
    header: "Trains a booster, and writes its model, history and dashboard to a run directory.\n"
