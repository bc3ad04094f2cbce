name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
        versions: [newest]
        include:
          - {os: ubuntu-latest, python: "3.11", versions: oldest}
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run
        shell: bash
        env:
          PIP_CONSTRAINT: ${{ matrix.versions == 'oldest' && '.ci/oldest.txt' || '' }}
