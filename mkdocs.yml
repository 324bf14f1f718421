site_name: sugarflow
strict: true
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - tutorial.md
  - Writing: [control-flow.md, values.md, code.md, settings.md]
  - The outside world: [outside-data.md, commands.md, executors.md]
  - Running: [running.md, connecting.md, gitops.md, testing.md, pictures.md]
  - Moving over: [from-dflow.md, from-hera.md]
  - Look-up: [reference.md, errors.md, limits.md, benchmarks.md]
  - Developing: [architecture.md, contributing.md]
