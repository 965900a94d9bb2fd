name: Tests

on:
  workflow_call:  # from pages.yml, on each push to main
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
        with:
          python: ${{ matrix.python }}
      - run: python -m uv run pytest

  everything:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    env:
      TOKENBOOK_BROWSER: /usr/bin/google-chrome  # the runner has it, and its Chromium is a snap
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0  # a test runs the released commit
      - uses: ./.github/actions/set-up
      - run: bash .ci/run

  # pyproject.toml fixes the versions by a date, but pip, and so Colab, takes the newest in range.
  newest:
    if: github.workflow == 'Tests' && github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    env:
      UV_EXCLUDE_NEWER: "2999-01-01T00:00:00Z"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
        with:
          python: "3.14"
      - run: python -m uv run pytest
      - if: ${{ !cancelled() }}
        run: python -m uv run pytest --nbval-lax chapters
