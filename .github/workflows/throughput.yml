name: throughput

on:
  pull_request:
    paths: ["simyard/**", "data/samples/**", ".github/workflows/throughput.yml"]

permissions:
  contents: read

concurrency:
  group: throughput-${{ github.ref }}
  cancel-in-progress: true

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        workload: [renderer, drape, chamfer, driving, transit-cost]
    steps:
      # HEAD is the pull request merged into its base branch, whose tip is the first parent.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: make install
      - name: Compare the merged pull request with its base
        shell: bash  # It sets pipefail, which keeps the exit status.
        env:
          WORKLOAD: ${{ matrix.workload }}
        run: |
          .venv/bin/simyard throughput compare --base HEAD^ --head HEAD --tasks "simyard/$WORKLOAD" --budget-s 600 \
            | tee -a "$GITHUB_STEP_SUMMARY"
