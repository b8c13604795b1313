name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: Python ${{ matrix.python }}, ${{ matrix.versions }} versions
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", versions: tested }
          - { python: "3.13", versions: newest }
    env:
      PIP_NO_CACHE_DIR: "1" # a second copy of torch's libraries could fill the disk
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - if: matrix.versions == 'tested'
        run: echo "PIP_CONSTRAINT=$PWD/constraints.txt" >> "$GITHUB_ENV"
      - run: .ci/run
