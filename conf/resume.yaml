# What resume=DIRECTORY composes: that run's config.yaml, with any changes from the command line.
defaults:
  - device: auto
  - _self_
  - saved_run
  - override hydra/job_logging: none

sweep_metric: null  # for a config.yaml of version 0.2, which lacks it

hydra:
  output_subdir: null
  job:
    chdir: false
