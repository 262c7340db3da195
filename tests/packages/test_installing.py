"""Real pip, uv and npm, asked on the host and then run inside, against a mirror of our own."""

import json

from support.mirror import BASIC, TOKEN, USER, Mirror, tools_path, write_files
from support.rig import IMAGE

# The token is spelt with a bracket, so that the script does not find itself.
_SEARCH = f"grep -rlE '[{TOKEN[0]}]{TOKEN[1:]}|[{BASIC[0]}]{BASIC[1:]}'"
_SCRIPT = f"""
set -e
pip install -q --target /tmp/pip first && PYTHONPATH=/tmp/pip python3 -m first
uv -q sync && .venv/bin/python -m second
npm install && node -e 'require("third"); require("@corp/fourth")'
set +e
npm publish 2>&1; echo "publish: $?"
uv publish --publish-url $MIRROR/pypi/ -t theirs /tmp/second-1.0.0-py3-none-any.whl 2>&1
curl -s $MIRROR/npm/echo; echo
curl -s $MIRROR/admin/echo
curl -s $FILES/rented/by/another
echo "found: [$({_SEARCH} ~/ . /tmp /etc /proc/[0-9]*/environ 2>/dev/null)]"
echo {TOKEN[:5]}''{TOKEN[5:]} >/tmp/control; echo "control: [$({_SEARCH} /tmp/control)]"
"""
_PYPROJECT = '[project]\nname = "shop"\nversion = "1"\nrequires-python = ">=3.9"\n'


def test_installs_work_and_the_token_stays_out_and_uploads_are_refused(rig):
    with Mirror(rig.folder) as mirror:
        simple = f"{mirror.url}/pypi/simple"
        uv_settings = f'[[index]]\nname = "corp"\nurl = "{simple}"\ndefault = true\n'
        settings = {
            ".config/pip/pip.conf": f"[global]\nindex-url = {mirror.with_login('/pypi/simple')}\n",
            ".config/uv/uv.toml": uv_settings,
            ".npmrc": mirror.npmrc() + mirror.npmrc("@corp:registry", "/scoped/"),
        }
        write_files(rig.home, settings)
        dependencies = {"third": "1", "@corp/fourth": "1"}
        manifest = {"name": "missing-shop", "version": "1.0.0", "dependencies": dependencies}
        rig.write({"package.json": json.dumps(manifest)})
        rig.write({"pyproject.toml": _PYPROJECT + 'dependencies = ["second"]\n'})
        inside = {"MIRROR": mirror.url, "FILES": mirror.files_url}
        rig.configure(network=mirror.network, env=inside)
        env = {"UV_INDEX_CORP_USERNAME": USER, "UV_INDEX_CORP_PASSWORD": TOKEN}

        granted = rig.cli("allow", "--packages", "pip,uv,npm", env=env | {"PATH": tools_path()})
        assert granted.returncode == 0, granted.stderr
        script = "pip download -q -d /tmp second\n" + _SCRIPT
        done = rig.cli("exec", "--image", IMAGE, "--", "sh", "-c", script, env=env)

    for name in ("first", "second", "third", "@corp/fourth"):
        assert f"this is {name}" in done.stdout, done.stdout + done.stderr
    refusal = "nothing in network.rules from `allow --packages` permits"
    assert "publish: 1" in done.stdout
    for request in ("PUT /npm/missing-shop", "POST /pypi/", "GET /admin/echo", "GET /rented/"):
        assert f"{refusal} {request}" in done.stderr
    assert not mirror.writes()

    assert "found: []" in done.stdout and "control: [/tmp/control]" in done.stdout
    assert f"Bearer {'*' * len(TOKEN)} is {'*' * len(TOKEN)}" in done.stdout
    assert not any(request.headers["Authorization"] for request in mirror.files.requests)
    ours = [file.read_bytes() for file in rig.state.rglob("*") if file.is_file()]
    ours += [text.encode() for text in (granted.stderr, done.stdout, done.stderr)]
    assert not any(secret.encode() in text for text in ours for secret in (TOKEN, BASIC))

    # The lock files name the mirror as the host's own tools would.
    assert f'registry = "{simple}"' in (rig.workspace / "uv.lock").read_text()
    lock = json.loads((rig.workspace / "package-lock.json").read_text())["packages"]
    assert lock["node_modules/third"]["resolved"] == f"{mirror.url}/npm/third/-/third-1.0.0.tgz"
