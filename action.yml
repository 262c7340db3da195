name: Sandboxed ACP agent
description: Run a coding agent on a private copy of the checkout, and get its work back as a checked patch.

inputs:
  prompt:
    description: What the agent is to do.
    required: true
  agent:
    description: A shipped profile, such as gemini or codex, or one that `policy` defines.
    required: true
  image:
    description: An image to use instead of building the profile's.
    default: ""
  model:
    description: The model's id.
    default: ""
  mode:
    description: "`review` leaves the checkout alone and makes a patch. `direct` and `readonly` make none."
    default: review
  allow:
    description: More hosts that the agent may reach, one a line.
    default: ""
  policy:
    description: Any keys of `acp_sandbox`, as YAML. No file of the checkout is read as config.
    default: ""
  base-project-file:
    description: "Add the base branch's .acp-sandbox.yaml to the policy. The checkout needs `fetch-depth: 0`."
    default: "false"
  workspace:
    description: The folder to work on.
    default: .
  timeout:
    description: Seconds after which the turn is given up.
    default: "1800"
  strict:
    description: Fail if anything was denied or a host-executable file changed.
    default: "false"
  python:
    description: An interpreter that has hermes-sandboxed-acp already. By default the action installs its own version.
    default: ""

outputs:
  patch:
    description: The path of the patch, in review mode. The file is empty if nothing changed.
    value: ${{ steps.turn.outputs.patch }}
  changed:
    description: "`true` or `false`."
    value: ${{ steps.turn.outputs.changed }}
  result:
    description: The object that `acp-sandbox run --json` prints. It holds the agent's text, so keep it out of scripts.
    value: ${{ steps.turn.outputs.result }}

runs:
  using: composite
  steps:
    - id: install
      shell: bash
      env:
        INPUT_PYTHON: ${{ inputs.python }}
      run: bash "$GITHUB_ACTION_PATH/action/install.sh"
    - id: turn
      shell: bash
      env:
        ACP_SANDBOX_PYTHON: ${{ steps.install.outputs.python }}
        INPUT_PROMPT: ${{ inputs.prompt }}
        INPUT_AGENT: ${{ inputs.agent }}
        INPUT_IMAGE: ${{ inputs.image }}
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_MODE: ${{ inputs.mode }}
        INPUT_ALLOW: ${{ inputs.allow }}
        INPUT_POLICY: ${{ inputs.policy }}
        INPUT_BASE_PROJECT_FILE: ${{ inputs.base-project-file }}
        INPUT_WORKSPACE: ${{ inputs.workspace }}
        INPUT_TIMEOUT: ${{ inputs.timeout }}
        INPUT_STRICT: ${{ inputs.strict }}
      run: exec "$ACP_SANDBOX_PYTHON" -I "$GITHUB_ACTION_PATH/action/steps.py" turn
