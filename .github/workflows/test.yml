name: test

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.11", tests: tests }
          - { os: ubuntu-latest, python: "3.13", tests: tests }
          - { os: macos-latest, python: "3.12", tests: tests }
          # The other tests use links and signals, and remove files that are open.
          - { os: windows-latest, python: "3.12", tests: tests/host }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python run.py sample
      - run: python run.py test -q ${{ matrix.tests }}
      - if: runner.os == 'Linux'
        run: python run.py lint

  action:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
      - uses: ./
        with:
          model: samples/classifier.onnx
          output: dist/
          args: --verify
