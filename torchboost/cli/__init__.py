"""The implementation of `python -m torchboost.train` and `python -m torchboost.predict`.

`app` runs a command under Hydra, and `config` validates what Hydra composes. A training run loads its data in
`datasets`, fits each model in `fit`, and writes its files through `recorder` and `run_directory`.
"""
