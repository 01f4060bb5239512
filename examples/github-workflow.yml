# Copy to .github/workflows/. It expects ampbench and your framework in requirements.txt,
# and your model in bench/model.py on both commits.
name: mixed precision
on: pull_request

jobs:
  compare:
    runs-on: [self-hosted, gpu]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: python3 -m venv "$RUNNER_TEMP/env" && "$RUNNER_TEMP/env/bin/pip" install -r requirements.txt
      - name: Measure both commits
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          . "$RUNNER_TEMP/env/bin/activate"
          # A cell that fails exits with 1, and is for `compare` to judge.
          git checkout "$BASE"
          ampbench run bench/model.py:build --rounds 5 --out "$RUNNER_TEMP/base" || [ $? = 1 ]
          git checkout "$GITHUB_SHA"
          ampbench run bench/model.py:build --rounds 5 --out "$RUNNER_TEMP/new" || [ $? = 1 ]
          ampbench compare "$RUNNER_TEMP/base" "$RUNNER_TEMP/new" --fail-slower 5 --markdown >> "$GITHUB_STEP_SUMMARY"
