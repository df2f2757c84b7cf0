name: progopt export
description: Optimize and verify an ONNX or Paddle model, apply release gates, and fill the job summary.
branding:
  icon: package
  color: blue

inputs:
  model:
    description: A model file, a Paddle prefix, or a folder that holds one model. With `all`, a folder of models.
    required: true
  output:
    description: A file, or a folder that ends in '/'. By default the config's, or beside the model.
    default: ""
  all:
    description: Set to true to export every model under the folder `model` as one release.
    default: "false"
  target:
    description: What the result is for, as `progopt targets` lists. The action installs that runtime to verify in it.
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
    description: The path of the written model file; with `all`, the input `output`. Empty if none was written.
    value: ${{ steps.export.outputs.model }}
  ops:
    description: The result's op count, over all models.
    value: ${{ steps.export.outputs.ops }}
  bytes:
    description: The result's size, over all models.
    value: ${{ steps.export.outputs.bytes }}
  verification:
    description: One of passed, failed, skipped and unavailable; of several models, the worst.
    value: ${{ steps.export.outputs.verification }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false  # The job's own Python stays first on PATH.
    - id: install
      name: Install progopt
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        PADDLE: ${{ inputs.paddle }}
        TARGET: ${{ inputs.target }}
      run: |
        # Without update-environment, nothing tells Linux where libpython is.
        export LD_LIBRARY_PATH="$(dirname "$PYTHON")/../lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        python="$RUNNER_TEMP/progopt/bin/python"
        if [ "$RUNNER_OS" = Windows ]; then python="$RUNNER_TEMP/progopt/Scripts/python.exe"; fi
        extras=
        if [ "$PADDLE" = true ]; then extras=paddle; fi
        case "$TARGET" in openvino | opencv | opencv4 | ncnn | tract) extras="${extras:+$extras,}$TARGET" ;; esac
        "$PYTHON" -m venv "$RUNNER_TEMP/progopt"
        "$python" -m pip install --quiet "$GITHUB_ACTION_PATH${extras:+[$extras]}"
        printf '%s\n' "python=$python" "library-path=$LD_LIBRARY_PATH" >>"$GITHUB_OUTPUT"
    - id: export
      name: Export
      shell: bash
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        LD_LIBRARY_PATH: ${{ steps.install.outputs.library-path }}
        PYTHONIOENCODING: utf-8
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_OUTPUT: ${{ inputs.output }}
        INPUT_ALL: ${{ inputs.all }}
        INPUT_TARGET: ${{ inputs.target }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_REPORTS: ${{ inputs.reports }}
      run: |
        "$PYTHON" "$GITHUB_ACTION_PATH/action/run.py"
