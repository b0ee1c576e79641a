name: kernel-validator
description: Audits the GPU kernels that a change touches, with no GPU.
branding:
  icon: check-circle
  color: green

inputs:
  since:
    description: The revision that the change is to be merged into. If it is empty, every kernel is audited.
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}
  config:
    description: The policy file, if it is not validate.toml or pyproject.toml at the repository's root.
    default: ""
  secret:
    description: Mixed into each seed, so that a rerun gives the same trials and an author cannot work them out. Without it, each run draws a seed.
    default: ""
  upload-sarif:
    description: Whether to send findings to code scanning, which needs the permissions security-events write and actions read.
    default: "false"
  run:
    description: A test command, such as "pytest tests/". It runs on the simulated GPU, in the sandbox, in place of the audits.
    default: ""
  shard:
    description: This job's part of the audits or tests, such as 2/4.
    default: 1/1
  jobs:
    description: Audits to run at once.
    default: "1"
  install-dependencies:
    description: Whether to install wheels of what the project and its tests require, as the revision in `since` lists it.
    default: "true"
  cache:
    description: Whether to keep compiled code between runs.
    default: "true"
  python-version:
    description: 3.11 or later.
    default: "3.12"

outputs:
  reports:
    description: The folder with each kernel's JSON and HTML report, gate.sarif and gate.xml. With `run`, it has run.json, run.html and device.info too.
    value: ${{ runner.temp }}/kernel-reports

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      id: python
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false
    - name: Install kernel-validator
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -I -m venv "$RUNNER_TEMP/validate-venv"
        "$RUNNER_TEMP/validate-venv/bin/pip" install --quiet torch --index-url https://download.pytorch.org/whl/cpu
        "$RUNNER_TEMP/validate-venv/bin/pip" install --quiet "${GITHUB_ACTION_PATH}[triton]"
    - name: Fetch the base revision
      if: ${{ inputs.since }}
      shell: bash
      env:
        SINCE: ${{ inputs.since }}
      run: |
        if ! git cat-file -e "$SINCE^{commit}" 2>/dev/null; then
          git fetch --quiet --depth=1 origin -- "$SINCE" || true  # the gate says what is missing
        fi
    - name: Install the project's dependencies
      if: ${{ inputs.install-dependencies == 'true' }}
      shell: bash
      env:
        SINCE: ${{ inputs.since }}
      run: |
        bin=$RUNNER_TEMP/validate-venv/bin
        # What is there stays at its version. A source package would run its own code, outside the sandbox.
        "$bin/pip" list --format=freeze > "$RUNNER_TEMP/installed.txt"
        install() { "$bin/pip" install --quiet --only-binary :all: --constraint "$RUNNER_TEMP/installed.txt" "$@"; }
        "$bin/validate" requirements ${SINCE:+--since "$SINCE"} > "$RUNNER_TEMP/wanted.txt"
        if ! install --requirement "$RUNNER_TEMP/wanted.txt"; then
          while read -r line; do
            install -- "$line" || echo "::warning::No wheel of ${line%%[^A-Za-z0-9._-]*} fits, so it is not installed."
          done < "$RUNNER_TEMP/wanted.txt"
        fi
    - uses: actions/cache@v4
      if: ${{ inputs.cache == 'true' }}
      with:
        path: ${{ runner.temp }}/validate-cache
        key: kernel-validator-${{ github.job }}-${{ inputs.run && 'run' || 'gate' }}-${{ inputs.shard }}-${{ github.sha }}
        restore-keys: kernel-validator-${{ github.job }}-${{ inputs.run && 'run' || 'gate' }}-${{ inputs.shard }}-
    - name: Audit
      if: ${{ !inputs.run }}
      shell: bash
      env:
        SINCE: ${{ inputs.since }}
        CONFIG: ${{ inputs.config }}
        SHARD: ${{ inputs.shard }}
        JOBS: ${{ inputs.jobs }}
        VALIDATE_SECRET: ${{ inputs.secret }}
        KERNEL_VALIDATOR_CACHE: ${{ runner.temp }}/validate-cache
      run: |
        out=$RUNNER_TEMP/kernel-reports
        mkdir -p "$out"
        "$RUNNER_TEMP/validate-venv/bin/validate" gate ${SINCE:+--since "$SINCE"} ${CONFIG:+--config "$CONFIG"} \
          --shard "$SHARD" --jobs "$JOBS" --annotations --out "$out" --sarif "$out/gate.sarif" --junit "$out/gate.xml" \
          --markdown "$GITHUB_STEP_SUMMARY"
    - name: Test
      if: ${{ inputs.run }}
      shell: bash
      env:
        SINCE: ${{ inputs.since }}
        CONFIG: ${{ inputs.config }}
        SHARD: ${{ inputs.shard }}
        COMMAND: ${{ inputs.run }}
        KERNEL_VALIDATOR_CACHE: ${{ runner.temp }}/validate-cache
      run: |
        out=$RUNNER_TEMP/kernel-reports
        mkdir -p "$out"
        "$RUNNER_TEMP/validate-venv/bin/validate" run --sandbox \
          ${SINCE:+--since "$SINCE"} ${CONFIG:+--config "$CONFIG"} --shard "$SHARD" --annotations \
          --json "$out/run.json" --html "$out/run.html" --coverage "$out/device.info" \
          --sarif "$out/gate.sarif" --junit "$out/gate.xml" --markdown "$GITHUB_STEP_SUMMARY" \
          -- sh -c 'PYTHONPATH=$PYTHONPATH:$PWD:$PWD/src; '"$COMMAND"  # the project is imported where it lies
    - uses: github/codeql-action/upload-sarif@v4
      if: ${{ !cancelled() && inputs.upload-sarif == 'true' }}
      with:
        sarif_file: ${{ runner.temp }}/kernel-reports/gate.sarif
        category: kernel-validator${{ inputs.run && '-run' || '' }}${{ inputs.shard != '1/1' && format('-{0}', inputs.shard) || '' }}
