# The manual as a site: `mkdocs serve`, or `mkdocs build` into build/site. It fetches nothing.
site_name: ortkit
site_dir: build/site
use_directory_urls: false  # so that it opens from the disk too
strict: true
hooks: [tools/site/hooks.py]

# A page that is not listed here goes under "More". index.md is the README.
nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - install.md
      - migrating.md
  - Guides:
      - faster.md
      - pytorch.md
      - trees.md
      - scoring.md
      - raw-data.md
      - serving.md
      - streams.md
      - editing.md
      - debugging.md
      - gpus.md
  - Topics:
      - sessions.md
      - batches.md
      - concurrency.md
      - custom-ops.md
      - command.md
  - Reference:  # its other pages follow these
      - All names: reference/README.md
      - reference/sessions.md
      - reference/options.md
      - reference/command.md
  - The project:
      - benchmarks.md
      - platforms.md
      - architecture.md
      - development.md

theme:
  name: readthedocs
  highlightjs: false  # it would come from another host

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc:
      permalink: "#"
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }  # as GitHub
