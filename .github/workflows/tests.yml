name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints.txt
      - run: python -m pip install --constraint constraints.txt --editable ".[dev]"
      - name: Allow user namespaces, so that both Linux sandboxes are tested
        if: runner.os == 'Linux'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Make a share and map a drive to it
        if: runner.os == 'Windows'
        shell: pwsh
        run: |
          $folder = New-Item -ItemType Directory "$env:RUNNER_TEMP\share"
          New-SmbShare -Name tests -Path $folder.FullName -FullAccess "$env:USERDOMAIN\$env:USERNAME"
          net use Y: \\localhost\tests
          Add-Content $env:GITHUB_ENV 'WORKSPACE_TOOLS_TEST_SHARE=\\localhost\tests', 'WORKSPACE_TOOLS_TEST_DRIVE=Y:'
      - run: python -m pytest
      - if: ${{ !cancelled() && runner.os != 'Windows' }}
        run: workspace-tools doctor . --report

  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: scripts/setup dev
      - run: .venv/bin/ruff check . && .venv/bin/ruff format --check .
      - run: for platform in linux darwin win32; do .venv/bin/mypy --platform "$platform"; done
      - run: .venv/bin/lint-imports
      - run: scripts/wheels
