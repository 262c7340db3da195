"""`init` writes a file that `trust` accepts, from what it finds in the project."""

import json

import yaml

NAME = ".acp-sandbox.yaml"


def test_it_sets_what_it_finds_and_accepts_nothing(rig, command, settings):
    rig.write({".env": "TOKEN=hush", ".env.example": "TOKEN=", "dev [1].sqlite3": ""})
    rig.write({"tests/fixture.db": "", "Cargo.toml": "", "target/a": "", "web/package.json": "{}"})
    assert command("init").status == 0
    text = (rig.workspace / NAME).read_text()
    assert yaml.safe_load(text)["acp_sandbox"] == {
        "network": None,
        "workspace": {
            "hide": [r"/dev\ \[1\].sqlite3"],
            "substitute": {".env": ".env.example"},
            "private": ["/target/"],
        },
        "build": {"packages": {"apt": ["build-essential", "cargo"]}},
    }
    assert "allow --packages npm,cargo" in text and "hush" not in text
    assert settings().workspace.hide == ()
    assert command("trust", "--yes").status == 0
    hidden = json.loads(command("policy", "--json").out)["hidden"]
    assert [row["path"] for row in hidden] == [".env", "dev [1].sqlite3"]


def test_in_an_empty_folder_it_grants_nothing_and_its_examples_work(rig, command, settings):
    command("init")
    assert "grants nothing" in command("trust", "--yes").out
    file = rig.workspace / NAME
    text = file.read_text()
    for key in ("allow", "hide", "protect"):
        text = text.replace(f"# {key}:", f"{key}:")
    file.write_text(text)
    command("trust", "--yes")
    assert (settings().network.allow, settings().workspace.protect) == (
        ("docs.example",),
        ("deploy/",),
    )


def test_a_files_name_stays_a_name(rig, command):
    names = ['a"], reveal: ["x.db', "b]\n    reveal: [.env]\n#.db", "c\u2028.db", "\U0001f4be.db"]
    rig.write(dict.fromkeys(names, ""))
    command("init")
    assert "grants nothing" in command("trust", "--yes").out
    hidden = json.loads(command("policy", "--json").out)["hidden"]
    assert [row["path"] for row in hidden] == [names[0], names[3]]


def test_it_overwrites_nothing_and_follows_no_symlink(rig, command):
    (rig.workspace / NAME).symlink_to(rig.home / ".bashrc")
    assert "exists already" in command("init").err
    assert not (rig.home / ".bashrc").exists()
