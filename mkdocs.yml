site_name: trajmetrics
site_description: Trajectory-prediction and planning metrics for PyTorch

theme:
  name: material
  font: false  # the reader's own fonts, so that the site fetches nothing
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, toc.integrate]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [style.css]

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
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - Start:
      - Quick start: index.md
      - Concepts:
          - concepts/errors.md
          - concepts/inputs.md
          - concepts/subsets.md
          - concepts/refusals.md
          - concepts/limits.md
  - Metrics:
      - metrics/index.md
      - metrics/displacement.md
      - metrics/probability.md
      - metrics/scenes.md
      - metrics/planning.md
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/waymo.md
      - benchmarks/argoverse.md
      - benchmarks/nuscenes.md
      - benchmarks/eth-ucy.md
      - benchmarks/navsim.md
      - benchmarks/nuscenes-planning.md
      - benchmarks/waymo-e2e.md
      - benchmarks/lingoqa.md
  - Guides:
      - In your code:
          - lightning.md
          - distributed.md
          - losses.md
          - plots.md
          - porting.md
          - own-metric.md
      - From files:
          - command.md
          - arrays.md
          - tables.md
          - compare.md
  - Reference:
      - Overview: reference/index.md
      - reference/metrics.md
      - reference/functional.md
      - reference/leaderboards.md
      - reference/training.md
      - reference/tools.md
      - reference/base.md
  - Performance: performance.md
  - Contributing: contributing.md
