# `make docs` copies the pages into docs_dir, and builds the site.
site_name: fastnn
docs_dir: build/pages
site_dir: build/site
exclude_docs: |
  __pycache__/
  /docs/*.py
hooks: [docs/api_pages.py]

nav:
  - Overview: README.md
  - docs/installation.md
  - docs/scikit-learn.md
  - Networks:
      - docs/training.md
      - docs/custom-loss.md
      - docs/examples.md
      - docs/plotting.md
  - Data frames:
      - docs/tabular.md
      - docs/columns.md
      - docs/recipes.md
  - Preparing data:
      - docs/preprocessing.md
      - docs/augmentation.md
  - Scaling and deploying:
      - docs/scaling.md
      - docs/limits.md
      - docs/storage.md
      - docs/export.md
      - docs/moving.md
  - Reference: # docs/api_pages.py makes each page in api/
      - docs/api.md
      - api/fastnn.mlp.md
      - api/fastnn.preprocessing.md
      - api/fastnn.tabular.md
      - api/fastnn.augment.md
      - api/fastnn.ops.md
      - api/fastnn.init.md
      - api/fastnn.distributed.md
      - api/fastnn.export.md
      - api/fastnn.plot.md
  - The project:
      - docs/benchmarks.md
      - docs/architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

theme:
  name: material
  font: false # so that the site loads nothing from elsewhere
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

extra_css: [docs/site.css]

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
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
            extensions: [docs/api_pages.py:FilledDocstrings]
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_source: false
