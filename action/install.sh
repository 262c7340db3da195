#!/usr/bin/env bash
# Installs the action's own version of the package, and outputs the interpreter that has it.
set -euo pipefail

project=$(cd "$(dirname "$0")/.." && pwd)
python=${INPUT_PYTHON:-}

# The job's folder is the pull request's, and a `venv.py` or `pip/` there must not be imported.
# So we leave that folder, and run Python with -I.
cd "$RUNNER_TEMP"

if [[ -z $python ]]; then
    if ! python3 -I -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "::error::hermes-sandboxed-acp needs Python 3.11 or later." \
            "Add actions/setup-python before this step."
        exit 2
    fi
    venv=$(mktemp -d "$RUNNER_TEMP/acp-sandbox-venv-XXXXXX")
    python3 -I -m venv "$venv"
    python=$venv/bin/python
    "$python" -I -m pip install --quiet --disable-pip-version-check \
        --constraint "$project/constraints.txt" "$project"
fi

printf 'python=%s\n' "$python" >>"$GITHUB_OUTPUT"
