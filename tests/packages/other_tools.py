"""Real pnpm, Yarn, cargo, Go and Maven, which `scripts/test-packages` runs and CI does not.

Each is asked on the host, and then installs inside from a mirror of our own that wants a token.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.mirror import BASIC, TOKEN, USER, tools_path, write_files
from support.toolchain_mirror import MAVEN_REPOSITORY, MODULE, ToolchainMirror

from hermes_sandboxed_acp.packages.granting import ask_tool

YARN = Path(os.environ["ACP_SANDBOX_TEST_YARN"])
BUILD = {"packages": {"apt": os.environ["ACP_SANDBOX_TEST_TOOLCHAINS"].split()}}
REFUSAL = "nothing in network.rules from `allow --packages` permits"
DEPENDENCIES = {"first": "1", "@corp/second": "1"}
MANIFEST = json.dumps({"name": "missing-shop", "version": "1.0.0", "dependencies": DEPENDENCIES})
REQUIRE = """node -e 'require("first"); require("@corp/second")'"""


@pytest.fixture(params=["https", "http"])
def mirror(rig, request):
    with ToolchainMirror(rig.folder, tls=request.param == "https") as mirror:
        rig.configure(network=mirror.network, build=BUILD)
        yield mirror
    assert not mirror.writes()
    assert not any(request.headers["Authorization"] for request in mirror.files.requests)


def host_env(rig):
    found = [str(Path(shutil.which(name)).parent) for name in ("cargo", "go", "mvn")]
    return rig.env | {
        "PATH": os.pathsep.join([tools_path(rig.home / "bin"), *found]),
        "RUSTUP_HOME": os.environ["ACP_SANDBOX_TEST_RUSTUP"],
        "MAVEN_OPTS": f"-Duser.home={rig.home}",  # Java does not look at HOME.
    }


def grant_and_run(rig, tool, script):
    granted = rig.cli("allow", "--packages", tool, env=host_env(rig))
    assert granted.returncode == 0 and "may fail" not in granted.stderr, granted.stderr
    done = rig.cli(
        "exec", "--", "sh", "-ec", f"{script}\ntar -cf /tmp/home.tar -C ~ .; cp /tmp/home.tar ."
    )
    said = granted.stderr + done.stdout + done.stderr
    assert done.returncode == 0, said
    kept = [file for top in (rig.state, rig.workspace) for file in top.rglob("*") if file.is_file()]
    for content in (said.encode(), *map(Path.read_bytes, kept)):
        assert TOKEN.encode() not in content and BASIC.encode() not in content
    return said


@pytest.mark.parametrize("tool", ["pnpm", "yarn"])
def test_pnpm_and_yarn_1(rig, mirror, tool):
    write_files(rig.home, {".npmrc": mirror.npmrc() + mirror.npmrc("@corp:registry", "/scoped/")})
    rig.write({"package.json": MANIFEST})
    publish = {"pnpm": "pnpm publish --no-git-checks", "yarn": "yarn publish --non-interactive"}
    said = grant_and_run(rig, tool, f"{tool} install; {REQUIRE}; ! {publish[tool]}")
    assert "this is first" in said and "this is @corp/second" in said
    assert f"{REFUSAL} PUT /npm/missing-shop" in said
    lock = next(rig.workspace.glob("*lock*")).read_text()
    assert "placeholder" not in lock and "127.0.0.1" not in lock


@pytest.mark.parametrize("on_the_host", ["1", "4"])
def test_yarn_4(rig, mirror, on_the_host):
    scope = {"npmRegistryServer": f"{mirror.url}/scoped", "npmAuthIdent": f"{USER}:{TOKEN}"}
    settings = {"npmRegistryServer": f"{mirror.url}/npm", "npmAuthToken": TOKEN}
    write_files(rig.home, {".yarnrc.yml": json.dumps(settings | {"npmScopes": {"corp": scope}})})
    write_files(rig.home, {".yarnrc": f'registry "{mirror.url}/unused"\n'})
    if on_the_host == "4":
        write_files(rig.home, {"bin/yarn": f'#!/bin/sh\nexec node {YARN} "$@"\n'})
        (rig.home / "bin/yarn").chmod(0o755)
    rig.write({"package.json": MANIFEST, "yarn.cjs": YARN.read_bytes()})
    write_files(rig.home, {".npmrc": mirror.npmrc(path="/unused")})
    said = grant_and_run(rig, "yarn", f"node yarn.cjs install; node yarn.cjs {REQUIRE}")
    assert "this is first" in said and "this is @corp/second" in said


def test_cargo(rig, mirror):
    settings = (
        '[source.crates-io]\nreplace-with = "corp"\n'
        f'[registries.corp]\nindex = "sparse+{mirror.url}/cargo/"\n'
    )
    token = f'[registry]\ntoken = "for-publishing"\n[registries.corp]\ntoken = "{TOKEN}"\n'
    write_files(rig.home, {".cargo/config.toml": settings, ".cargo/credentials.toml": token})
    manifest = '[package]\nname = "missing"\nversion = "1.0.0"\nedition = "2021"\n'
    rig.write({"Cargo.toml": manifest + '[dependencies]\nfirst = "1"\n'})
    rig.write({"src/main.rs": 'fn main() { println!("{}", first::WORD); }\n'})
    said = grant_and_run(rig, "cargo", "cargo run -q; ! cargo publish --registry corp --no-verify")
    assert "this is first" in said and f"{REFUSAL} PUT /api/v1/crates/new" in said
    assert "mirror.test" not in (rig.workspace / "Cargo.lock").read_text()


@pytest.mark.parametrize("proxied", [False, True])
def test_go_with_its_checksum_database(rig, mirror, proxied):
    mirror.proxies_the_database = proxied
    database = mirror.database_key + ("" if proxied else f" {mirror.files_url}/sums")
    settings = f"GOPROXY={mirror.with_login('/go')}\nGOSUMDB={database}\n"
    write_files(rig.home, {".config/go/env": settings})
    code = f'package main\n\nimport "{MODULE}"\n\nfunc main() {{ println(greet.Word) }}\n'
    rig.write({"go.mod": "module shop\n\ngo 1.19\n", "main.go": code})
    said = grant_and_run(rig, "go", "go mod tidy; go run .")
    assert "this is greet" in said and "refused" not in said
    asked = (mirror.index if proxied else mirror.files).requests
    assert any(f"/lookup/{MODULE}@v1.0.0" in request.path for request in asked)
    assert "sums.test" not in rig.cli("allow").stdout


def _newest(artifact):
    return max(path.name for path in (MAVEN_REPOSITORY / artifact).glob("[0-9]*.[0-9]*"))


def _encrypted(rig, option, password):
    done = subprocess.run(
        ["mvn", "-B", option, password], env=host_env(rig), capture_output=True, text=True
    )
    return done.stdout[done.stdout.index("{") : done.stdout.index("}") + 1]


def test_maven_with_an_encrypted_password(rig, mirror):
    master = _encrypted(rig, "--encrypt-master-password", "the master")
    security = f"<settingsSecurity><master>{master}</master></settingsSecurity>"
    write_files(rig.home, {".m2/settings-security.xml": security})
    password = _encrypted(rig, "--encrypt-password", TOKEN)
    settings = f"""<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
    <mirrors><mirror><id>corp</id><mirrorOf>*</mirrorOf><url>{mirror.url}/maven</url></mirror></mirrors>
    <servers><server><id>corp</id><username>{USER}</username><password>{password}</password></server>
    </servers></settings>"""
    write_files(rig.home, {".m2/settings.xml": settings})
    plugins = "".join(
        f"<plugin><artifactId>maven-{name}-plugin</artifactId><version>"
        f"{_newest(f'org/apache/maven/plugins/maven-{name}-plugin')}</version></plugin>"
        for name in ("resources", "compiler")
    )
    pom = f"""<project><modelVersion>4.0.0</modelVersion>
    <groupId>test</groupId><artifactId>word</artifactId><version>1</version>
    <properties><maven.compiler.source>17</maven.compiler.source>
    <maven.compiler.target>17</maven.compiler.target></properties>
    <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId>
    <version>{_newest("junit/junit")}</version></dependency></dependencies>
    <build><plugins>{plugins}</plugins></build></project>"""
    rig.write({"pom.xml": pom, "src/main/java/Word.java": "class Word { org.junit.Test test; }"})
    said = grant_and_run(rig, "maven", "mvn -B compile")
    assert "BUILD SUCCESS" in said and "refused" not in said


@pytest.mark.parametrize("tool", ["pip", "uv", "npm", "pnpm", "yarn", "cargo", "go", "maven"])
def test_a_tool_without_settings_names_its_own_default(rig, tool):
    """The index is not contacted."""
    answer = ask_tool(tool, rig.workspace, host_env(rig) | {"PIP_CONFIG_FILE": os.devnull})
    assert answer.indexes and not answer.notes
    assert all(index.url.startswith("https://") and not index.token for index in answer.indexes)


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_a_mirror_on_the_users_own_machine_and_on_plain_http(rig, host):
    with ToolchainMirror(rig.folder, tls=False, host=host) as mirror:
        rig.configure(build=BUILD)
        pip = f"[global]\nindex-url = {mirror.url}/pypi/simple\n"
        netrc = f"machine {host} login {USER} password {TOKEN}\n"
        write_files(rig.home, {".config/pip/pip.conf": pip, ".netrc": netrc})
        write_files(rig.home, {".npmrc": mirror.npmrc()})
        script = "cd /tmp; pip install -t p first; uv pip install -t p second; npm install third"
        flags = ("--packages", "pip,npm", "--files-from", mirror.files_url)
        assert "plain HTTP" in rig.cli("allow", *flags, env=host_env(rig)).stderr
        done = rig.cli("exec", "--strict", "--", "sh", "-ec", script)
    assert done.returncode == 0, done.stdout + done.stderr
