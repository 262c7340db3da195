import os

from hermes_sandboxed_acp.files import walk


def test_every_change_is_reported_and_what_the_host_may_run_is_flagged(rig, git, hand_over):
    rig.write(
        {
            ".gitignore": "*.log\n",
            "same-size": "aaa",
            "doomed/file": "",
            "untouched": "",
            "becomes-folder": "",
        }
    )
    rig.write(
        {"package.json": '{"scripts": {"prepare": "a"}}', "web/package.json": "{}", "src/a.py": ""}
    )
    git.commit_all()
    hand_over()
    turn = rig.turn(
        """
        touch -r same-size /tmp/time; printf bbb > same-size; touch -r /tmp/time same-size
        rm -r doomed becomes-folder; mkdir becomes-folder; touch ignored.log becomes-folder/a
        mkdir -p .vscode .github/workflows node_modules/a/b locked bare/objects
        touch .vscode/tasks.json .envrc .github/workflows/ci.yml evil.pth setup.py
        touch node_modules/a/b/c bare/HEAD
        git init -q src; python3 -m venv --without-pip env
        echo '{"scripts": {"prepare": "a", "test": "b"}}' > package.json
        echo '{"scripts": {"postinstall": "b"}}' > web/package.json
        ln -s /etc/passwd out; ln -s ../../x src/up; ln -s src/a.py in; ln -s src .circleci
        touch tool node_modules/a/tool; chmod 4755 tool; chmod 2755 node_modules/a/tool
        """,
        "--strict",
    )
    plain = {c["path"]: c["change"] for c in turn["changes"] if not c["host_executable"]}
    assert plain == {
        **dict.fromkeys(("same-size", "package.json"), "modified"),
        **dict.fromkeys(("doomed/file", "becomes-folder"), "deleted"),
        **dict.fromkeys(("ignored.log", "in", "becomes-folder/a"), "created"),
    }
    assert {c["path"] for c in turn["changes"] if c["host_executable"]} == {
        *(
            ".vscode/tasks.json",
            ".envrc",
            ".github/workflows/ci.yml",
            "evil.pth",
            "setup.py",
            "web/package.json",
        ),
        *(
            "node_modules",
            "src/.git",
            "bare/HEAD",
            "out",
            "src/up",
            ".circleci",
            "tool",
            "node_modules/a/tool",
        ),
    }
    assert [
        (rig.workspace / name).stat().st_mode & 0o7777 for name in ("tool", "node_modules/a/tool")
    ] == [0o755] * 2
    assert not (rig.workspace / "env").exists()  # It has become the agent's private copy.
    assert turn["status"] == 4


def test_the_users_own_set_id_bits_are_left_alone(rig):
    rig.write({"tool": ""})
    (rig.workspace / "tool").chmod(0o4755)
    rig.workspace.chmod(0o2775)
    turn = rig.turn("mkdir shared; touch shared/a", "--strict")
    assert turn["status"] == 0
    assert (rig.workspace / "tool").stat().st_mode & 0o4000 and (
        rig.workspace / "shared"
    ).stat().st_mode & 0o2000


def test_what_is_planted_outside_a_turn_is_still_reported(rig, warm):
    box = warm()
    box.sh("touch before")
    box.turn("true")
    assert box.changes == {"before": ("created", False)}
    box.sh("touch .envrc tool plain; chmod u+s tool")
    box.begin()
    box.sh("touch during")
    box.turn("true")
    assert box.changes == {
        ".envrc": ("created", True),
        "tool": ("created", True),
        "during": ("created", False),
    }
    assert box.replacements == 1 and not (rig.workspace / "tool").stat().st_mode & 0o4000
    box.turn("true")
    assert not box.changes


def test_a_folder_cannot_leave_the_report_by_posing_as_a_dependency_folder(rig, warm):
    rig.write({"src/a.py": "", "src/bin/run": ""})
    box = warm()
    box.turn("touch src/pyvenv.cfg; echo x > src/a.py; mkdir -p node_modules/a/.vscode")
    assert box.changes == {
        "src/pyvenv.cfg": ("created", True),
        "src/a.py": ("modified", False),
        "node_modules": ("created", True),
    }
    box.turn("touch node_modules/b node_modules/c")
    assert (box.changes, box.replacements) == ({"node_modules": ("modified", True)}, 0)


def test_a_turn_that_outgrows_the_scan_is_flagged_or_unknown(rig, warm, monkeypatch):
    box = warm()
    box.turn(f"mkdir -p {'d/' * 80}")
    assert list(box.changes.values()) == [("created", True)]
    monkeypatch.setattr(walk, "MAX_ENTRIES", 100)
    box.turn("touch $(seq 200)")
    assert box.changes is None and "not known" in box.said[-1]


def test_a_tree_of_fifty_thousand_files(rig):
    for folder in range(500):
        os.mkdir(rig.workspace / str(folder))
        for file in range(100):
            os.mknod(rig.workspace / f"{folder}/{file}.py")
    rig.write({"499/.env": "CANARY"})
    turn = rig.turn("cat 499/.env; echo x > 250/50.py; rm 7/7.py")
    assert "CANARY" not in turn["text"]
    assert [(c["path"], c["change"]) for c in turn["changes"]] == [
        ("250/50.py", "modified"),
        ("7/7.py", "deleted"),
    ]


def test_quieter_ways_to_get_code_run_are_flagged_and_their_honest_twins_are_not(rig, git):
    git("init", "--bare", "remote.git")
    rig.write({"module.py": ""})
    turn = rig.turn("""
        python3 -c 'import module'; mkdir .hg hooks; echo PORT=1 > .env.local
        echo 'export BASH_ENV=./x' > .env
        touch remote.git/hooks/post-receive hooks/a.js .hg/hgrc
        touch planted.pyc eslint.config.mjs .prettierrc
    """)
    assert {change["path"]: change["host_executable"] for change in turn["changes"]} == {
        **dict.fromkeys(
            (
                ".env",
                "remote.git/hooks/post-receive",
                ".hg/hgrc",
                "planted.pyc",
                "eslint.config.mjs",
            ),
            True,
        ),
        **dict.fromkeys((".env.local", "hooks/a.js", ".prettierrc"), False),
    }
