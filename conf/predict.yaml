defaults:
  - device: auto
  - _self_
  - reading@data
  - override hydra/job_logging: none

checkpoint: ???  # a run directory or a model file
output: ???  # .csv, .tsv, .parquet, .jsonl or .xlsx
overwrite: false  # replace the output if it exists

# A column is given by its name, or by its position from 0; -1 is the last.
data:
  path: ???
  keep: []  # columns to copy to the output, such as identifiers
  target: null  # the column of true values; null is the target column of training, if the file has it
  weight: null  # the same for the weights of the reported error
  drop: []  # columns to ignore, when the others are matched by position

hydra:
  # No output directory is created.
  run:
    dir: .
  output_subdir: null
  callbacks:
    sweep_start:
      _target_: torchboost.cli.sweeps.SweepStartCallback
  job:
    chdir: false
  help:
    app_name: python -m torchboost.predict
    header: "Writes a model's predictions for the rows of a file.\n"
    # The default template would also list the train command's groups.
    template: "${hydra.help.header}\nChange any of these with key=value:\n\n$CONFIG"
