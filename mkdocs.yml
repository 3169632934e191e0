site_name: torchboost
site_description: AdaBoost and gradient boosting on torch tensors, on CPU or CUDA

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Overview: index.md
  - tutorial.md
  - How-to guides:
      - algorithms.md
      - data.md
      - training.md
      - custom.md
      - explanations.md
      - dashboard.md
      - sklearn.md
      - torch.md
      - command.md
      - experiments.md
      - processes.md
  - Reference:
      - reference/parameters.md
      - reference/outputs.md
      - reference/inputs.md
      - reference/config.md
      - reference/files.md
      - reference/formats.md
  - Python API:
      - api/models.md
      - api/training.md
      - api/explain.md
      - api/sklearn.md
  - Background:
      - derivation.md
      - search.md
      - architecture.md
      - benchmarks.md
      - speed-cpu.md
  - changelog.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            filters: ["!^_", "!^(extra_repr|get_fit_result|get_predictor)$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

watch: [torchboost]
