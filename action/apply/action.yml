name: Apply a sandboxed agent's patch
description: Check a patch again and write it into the checkout. Runs nothing of the checkout, and needs no container.

inputs:
  patch:
    description: The path of the patch.
    required: true
  policy:
    description: Any keys of `acp_sandbox`, as YAML. `workspace` and `credentials` count here.
    default: ""
  base-project-file:
    description: "Add the base branch's .acp-sandbox.yaml to the policy. The checkout needs `fetch-depth: 0`."
    default: "false"
  workspace:
    description: The folder to write to.
    default: .
  allow-executable:
    description: Accept changes to files that a host runs on its own, such as workflows and editor tasks.
    default: "false"
  python:
    description: An interpreter that has hermes-sandboxed-acp already. By default the action installs its own version.
    default: ""

runs:
  using: composite
  steps:
    - id: install
      shell: bash
      env:
        INPUT_PYTHON: ${{ inputs.python }}
      run: bash "$GITHUB_ACTION_PATH/../install.sh"
    - shell: bash
      env:
        ACP_SANDBOX_PYTHON: ${{ steps.install.outputs.python }}
        INPUT_PATCH: ${{ inputs.patch }}
        INPUT_POLICY: ${{ inputs.policy }}
        INPUT_BASE_PROJECT_FILE: ${{ inputs.base-project-file }}
        INPUT_WORKSPACE: ${{ inputs.workspace }}
        INPUT_ALLOW_EXECUTABLE: ${{ inputs.allow-executable }}
      run: exec "$ACP_SANDBOX_PYTHON" -I "$GITHUB_ACTION_PATH/../steps.py" apply
