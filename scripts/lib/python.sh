# Virtual environments. Each clone has its own, linked to its source, so none can hold stale code.

VENVS=$CACHE/venvs/$(printf %s "$ROOT" | cksum | cut -d ' ' -f 1)
export UV_CACHE_DIR=$CACHE/uv-cache UV_PYTHON_DOWNLOADS=never UV_HTTP_TIMEOUT=180

# Sets PYTHON, and fetches uv, with which a second clone's environments take seconds.
prepare_python() {
    local candidate index other
    for candidate in ${PYTHON:-python3.11 python3 python3.12 python3.13 python3.14}; do
        # The real path leads out of an active environment, which may be one that we are about to remake.
        PYTHON=$("$candidate" -c 'import os, sys
sys.version_info >= (3, 11) and print(os.path.realpath(sys.executable))' 2>/dev/null) || true
        [[ -z $PYTHON ]] || break
    done
    [[ -n $PYTHON ]] || fail "Python 3.11 or later is needed. Install it, or set PYTHON to its path."

    if ! "$CACHE/uv/bin/python" -m uv --version >/dev/null 2>&1; then
        say "Fetching uv into $CACHE"
        "$PYTHON" -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
        "$PYTHON" -m venv --clear "$CACHE/uv"
        "$CACHE/uv/bin/pip" install -qq --constraint "$ROOT/constraints.txt" uv
    fi
    # uv does not read pip's settings.
    if index=${PIP_INDEX_URL:-$("$CACHE/uv/bin/pip" config get global.index-url 2>/dev/null)}; then
        export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$index}
    fi

    mkdir -p "$VENVS"
    # A script that runs beside this one would take an empty file for a clone that has gone.
    echo "$ROOT" >"$VENVS/clone.$$"
    mv "$VENVS/clone.$$" "$VENVS/clone"
    for other in "$CACHE"/venvs/*/clone; do
        [[ -d $(cat "$other") ]] || rm -rf "$(dirname "$other")"
    done
}

uv() {
    "$CACHE/uv/bin/uv" --quiet --no-config "$@"
}

# venv NAME INSTALL_ARGUMENTS...: makes $VENVS/NAME, unless it was made from the same inputs.
venv() {
    local folder=$VENVS/$1 inputs
    shift
    inputs=$("$PYTHON" -V && echo "$PYTHON $*" && cat "$ROOT/pyproject.toml" "$ROOT/constraints.txt" | cksum)
    [[ $inputs != "$(cat "$folder/inputs" 2>/dev/null)" ]] || return 0
    say "Making the environment $folder"
    rm -rf "$folder"
    uv venv --seed --python "$PYTHON" "$folder"
    (cd "$ROOT" && uv pip install --python "$folder" "$@")
    echo "$inputs" >"$folder/inputs"
}

# These two are compiled ahead, because tests also run them as users who cannot write bytecode there.
user_venv() {
    venv user --compile-bytecode --constraints constraints.txt --editable .
    BIN=$VENVS/user/bin
}

dev_venv() {
    venv dev --compile-bytecode --constraints constraints.txt --editable '.[dev]'
    BIN=$VENVS/dev/bin
}
