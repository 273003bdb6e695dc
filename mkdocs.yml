# `make docs` gathers the pages and what they link to in build/docs, and builds build/site.
site_name: detops
docs_dir: build/docs
site_dir: build/site
use_directory_urls: false
strict: true

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

nav:
  - Overview: README.md
  - Installing: docs/install.md
  - Speeding up a program: docs/switching.md
  - Your library:
      - torchvision: docs/torchvision.md
      - transformers: docs/transformers.md
      - mmdetection: docs/mmdetection.md
      - detectron2: docs/detectron2.md
      - Ultralytics: docs/ultralytics.md
      - Research code: docs/extensions.md
      - Porting: docs/porting.md
  - Reference:
      - Operators: docs/operators.md
      - API: docs/api.md
      - Export: docs/export.md
      - On a GPU: docs/gpu.md
      - Performance: docs/performance.md
      - Architecture: docs/architecture.md
  - Contributing: CONTRIBUTING.md
  - Changelog: CHANGELOG.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions: [pymdownx.highlight, pymdownx.superfences]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_root_heading: true
            show_root_full_path: false
            separate_signature: true
            merge_init_into_class: true
            members: false
            heading_level: 3
            docstring_section_style: list
            docstring_options: {warnings: false}
