# Installs the project as a stranger would, and runs the main job from outside the checkout. Sourced by scripts/test.

INSTALLS=$CACHE/installs
rm -rf "$INSTALLS"
uv build --wheel --out-dir "$INSTALLS" "$ROOT"
wheel=$(echo "$INSTALLS"/*.whl)

check_installed() {
    ACP_SANDBOX_TEST_INSTALLED=$INSTALLS/venv isolated pytest -q tests/images/optin_installed.py -k "$1"
}

for version in 3.11 3.14 3.15; do
    if ! python=$("$CACHE/uv/bin/uv" python find --system "$version" 2>/dev/null); then
        python=$CACHE/python-$version/bin/python
        [[ -x $python ]] || conda_forge "$CACHE/python-$version" "python=$version"
    fi
    # git installs the last commit, not the work tree.
    for source in "$wheel" "git+file://$ROOT"; do
        say "$("$python" -V): pip install $source"
        "$python" -m venv --clear "$INSTALLS/venv"
        "$INSTALLS/venv/bin/pip" install -qq "$source"
        check_installed 'not hermes'
        [[ $version != 3.15 ]] || continue  # which Hermes does not run on
        say "The same, into an environment that has Hermes"
        "$python" -m venv --clear "$INSTALLS/venv"
        uv pip install --python "$INSTALLS/venv" "$HERMES"
        "$INSTALLS/venv/bin/pip" install -qq "$source"
        "$INSTALLS/venv/bin/pip" check
        check_installed hermes
    done
done
