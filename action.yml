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
  python-version:
    description: 3.11 or later.
    default: "3.12"

outputs:
  reports:
    description: The folder with each kernel's JSON and HTML report, gate.sarif and gate.xml.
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
    - name: Audit
      shell: bash
      env:
        SINCE: ${{ inputs.since }}
        CONFIG: ${{ inputs.config }}
        VALIDATE_SECRET: ${{ inputs.secret }}
      run: |
        out=$RUNNER_TEMP/kernel-reports
        mkdir -p "$out"
        if [ -n "$SINCE" ] && ! git cat-file -e "$SINCE^{commit}" 2>/dev/null; then
          git fetch --quiet --depth=1 origin -- "$SINCE" || true  # the gate says what is missing
        fi
        "$RUNNER_TEMP/validate-venv/bin/validate" gate ${SINCE:+--since "$SINCE"} ${CONFIG:+--config "$CONFIG"} \
          --annotations --out "$out" --sarif "$out/gate.sarif" --junit "$out/gate.xml" \
          --markdown "$GITHUB_STEP_SUMMARY"
    - uses: github/codeql-action/upload-sarif@v4
      if: ${{ !cancelled() && inputs.upload-sarif == 'true' }}
      with:
        sarif_file: ${{ runner.temp }}/kernel-reports/gate.sarif
        category: kernel-validator
