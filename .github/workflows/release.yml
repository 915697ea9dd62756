name: Release

on:
  release:
    types: [published]

permissions:
  contents: write

jobs:
  bundle:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install --constraint constraints.txt uv
      - run: scripts/bundle --lock
      - name: Install the bundle as Claude Desktop does, and call a tool
        run: |
          python -m zipfile --extract dist/workspace-tools.mcpb "$RUNNER_TEMP/bundle"
          uv run --locked --directory "$RUNNER_TEMP/bundle" workspace-tools call "$GITHUB_WORKSPACE" list_files
      - run: gh release upload "$GITHUB_REF_NAME" dist/workspace-tools.mcpb --clobber
        env:
          GH_TOKEN: ${{ github.token }}
