name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  local:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        python: ["3.14", "3.15"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: scripts/test
      - run: .venv/bin/ruff check . && .venv/bin/ruff format --check .

  kind:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - uses: helm/kind-action@v1
        with:
          cluster_name: kind
      - run: sudo apt-get update -q && sudo apt-get install -qy graphviz socat
      - run: scripts/setup && .venv/bin/mypy
      - name: Test against kind
        run: |
          .ci/kind up
          .ci/build-images .ci/kind
          eval "$(.ci/kind env)"
          scripts/test
