name: Set up Tokenbook
description: Installs the environment, and fetches the models and corpora.

inputs:
  python:
    description: The version of Python.
    default: "3.12"

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python }}
    - uses: actions/cache@v4
      with:
        path: ~/.cache/huggingface/hub
        key: hub-${{ runner.os }}-${{ hashFiles('lib/tokenbook/course/downloads.py', 'lib/tokenbook/core/hub.py') }}
    - shell: bash
      run: |
        python -m pip install uv
        python -m uv sync
        python -m uv run tokenbook fetch
