site_name: modeseek
site_dir: build/site
strict: true  # a warning, such as one of a broken link, fails the build
use_directory_urls: false  # so that the site opens from disk
hooks: [docs/scripts/hooks.py]
watch: [README.md, pipeline]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # or else each page would fetch one from Google
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [pipeline]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            filters: ["!^_"]
            heading_level: 2
            inherited_members: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

# The paths are from the repository's root: see hooks.py.
nav:
  - Home: README.md
  - Tutorials:
      - docs/tutorials/nuclei.md
      - docs/tutorials/assay.md
      - docs/tutorials/teach.md
      - docs/tutorials/scene.md
      - docs/tutorials/volume.md
  - How-to:
      - docs/inputs.md
      - docs/levels.md
      - docs/learning.md
      - docs/napari.md
      - docs/assays.md
      - docs/maps.md
      - docs/volumes.md
      - docs/tracks.md
      - docs/running.md
      - docs/report.md
      - docs/exports.md
      - CONTRIBUTING.md
  - Explanation:
      - docs/methods.md
      - docs/quality.md
      - docs/performance.md
      - docs/architecture.md
  - Reference:
      - docs/cli.md
      - docs/settings.md
      - docs/python.md
      - docs/tables.md
      - docs/microscopes.md
      - docs/grids.md
      - docs/store.md
      - docs/glossary.md
      - docs/references.md
      - CHANGELOG.md
      - Credits of the models: pipeline/modeseek/models/CREDITS.md
      - Credits of the images: pipeline/modeseek/samples/CREDITS.md
