# The commands of .ci/run (make lint test demo), written out because the Makefile does not run on Windows.
# So far, these commands have run only on Linux, and this workflow itself has not run.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - name: Keep the line endings of the test data
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - name: Install
        run: pip install -e '.[test,lint]'
      - name: Lint
        run: |
          ruff check .
          ruff format --check .
          mypy
          lint-imports --no-logo
      - name: Test
        run: pytest -q -n auto
      - name: Demo
        run: >-
          segeval evaluate -r sample_data/ref -p sample_data/pred -o results/demo
          --metadata sample_data/metadata.csv --group-by site --report
