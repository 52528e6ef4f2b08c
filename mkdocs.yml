site_name: pdgl
site_description: A probabilistic programming language for beliefs that conflict
use_directory_urls: false  # So that site/index.html opens without a server.
exclude_docs: tooling/
extra_css: [manual.css]
hooks: [docs/tooling/sources.py]

theme:
  name: material
  font: false  # The reader's own fonts: the site fetches nothing.
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette: { primary: white, accent: indigo }

markdown_extensions:
  - pymdownx.highlight: { pygments_lang_class: true }
  - pymdownx.superfences
  - toc:
      permalink: true
      # A git host's anchors, which keep Greek letters.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Learn:
      - tutorial.md
      - confidences.md
  - Case studies:
      - audit.md
      - raking.md
      - raters.md
  - State a model:
      - python.md
      - The .pdgl language, and CSV: files.md
      - networks.md
      - pyro.md
  - Use it:
      - command-line.md
      - notebooks.md
      - pictures.md
      - data.md
      - scheduler.md
      - gallery.md
      - checkpoints.md
      - distributed.md
  - Engines:
      - which-engine.md
      - engine.md
      - wide.md
      - gaussian.md
      - variational.md
  - Reference:
      - api.md
      - performance.md
      - architecture.md
      - Changelog: source/CHANGELOG.md.md
