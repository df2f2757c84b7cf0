name: progopt export
description: Optimize and verify an ONNX or Paddle model, apply release gates, and fill the job summary.
branding:
  icon: package
  color: blue

inputs:
  model:
    description: A model file, a Paddle prefix, or a folder that holds one model.
    required: true
  output:
    description: A file, or a folder that ends in '/'. By default the config's, or beside the model.
    default: ""
  baseline:
    description: The JSON report of an earlier export. A regression from it fails the step.
    default: ""
  args:
    description: More flags of `progopt export`, quoted as in a shell but not expanded.
    default: ""
  reports:
    description: The folder that receives report.json, report.md and report.html.
    default: progopt-reports
  paddle:
    description: Set to true to install Paddle, which verifies Paddle models.
    default: "false"

outputs:
  exit-code:
    description: The exit code of `progopt export`.
    value: ${{ steps.export.outputs.exit-code }}
  model:
    description: The path of the written model file. Empty if none was written.
    value: ${{ steps.export.outputs.model }}
  ops:
    description: The result's op count.
    value: ${{ steps.export.outputs.ops }}
  bytes:
    description: The result's size.
    value: ${{ steps.export.outputs.bytes }}
  verification:
    description: One of passed, failed, skipped and unavailable.
    value: ${{ steps.export.outputs.verification }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install progopt
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ inputs.paddle == 'true' && '[paddle]' || '' }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/progopt"
        "$RUNNER_TEMP/progopt/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH$EXTRAS"
    - id: export
      name: Export
      shell: bash
      env:
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_OUTPUT: ${{ inputs.output }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_REPORTS: ${{ inputs.reports }}
      run: |
        "$RUNNER_TEMP/progopt/bin/python" "$GITHUB_ACTION_PATH/action/run.py"
