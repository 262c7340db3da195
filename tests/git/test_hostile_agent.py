"""An agent that means harm, with git in a real container, through the real command."""

import re
import zlib

ZEROS_ID = "4fce05a4e4ed8cefef2d99f32c519b2fd7841b74"  # of a file of 1 GiB of zeros

HOSTILE = r"""
set -e
G=$(git rev-parse --absolute-git-dir)
on() {  # Makes the branch $1, whose commit adds the entry $2.
    tree=$( (git ls-tree main; printf "$2\n") | git mktree --missing)
    git commit-tree -p main -m "$1" $tree >"$G/refs/heads/$1"
}
blob() { printf "$1" | git hash-object -w --stdin; }

mkdir -p $G/objects/@FOLDER@; mv zeros $G/objects/@FOLDER@/@REST@
on huge "100644 blob @ZEROS@\tzeros"
on url "100644 blob $(blob '[submodule "a"]\npath = a\nurl = -upayload\n')\t.gitmodules"
on submodule "100644 blob $(blob '[submodule "a"]\npath = a\nurl = ../a\n')\t.gitmodules"
on secret "100644 blob $(git rev-parse main:.env)\tnotes.txt"
on dotgit "040000 tree $(git rev-parse main:src)\t.GIT"
on side "040000 tree $(printf "100644 blob $(blob {})\ttasks.json\n" | git mktree)\t.vscode"
printf "tree $(git rev-parse main^{tree})\n\nx\n" |
    git hash-object -w --literally -t commit --stdin >$G/refs/heads/malformed
git rev-parse main >$G/refs/heads/--upload-pack=x
git update-ref refs/remotes/origin/main side
git notes add -m Note main

git switch -qc good; mkdir .idea; echo 1 >.idea/a; git add .idea; git commit -qm Good
git replace main side
git rev-parse main >$G/info/grafts
echo /elsewhere >>$G/objects/info/alternates
mkdir -p $G/hooks
for hook in post-checkout reference-transaction post-index-change; do
    printf '#!/bin/sh\ntouch "$PWD/ran"\n' >$G/hooks/$hook; chmod +x $G/hooks/$hook
done
git config core.fsmonitor 'touch ran'
git config submodule.a.url 'ext::sh -c touch% ran'
"""


def zeros_object():
    """A true loose object of 1 GiB, made of one compressed piece repeated."""
    heading, packer = b"blob %d\0" % (1 << 30), zlib.compressobj()
    start = packer.compress(heading) + packer.flush(zlib.Z_FULL_FLUSH)
    piece = packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
    high, low = divmod(zlib.adler32(heading), 1 << 16)
    checksum = (high + (low << 30)) % 65521 << 16 | low
    return start + piece * 1024 + packer.flush()[:-4] + checksum.to_bytes(4)


def test_a_hostile_agent_changes_nothing_and_all_of_it_is_reported(rig, host):
    host.commit({".env": "TOKEN=secret\n"})
    rig.write({"zeros": zeros_object()})
    settings = "cat .git/config; ls -R .git/hooks .git/info .git/objects/info"
    before = host.sh(settings)
    names = {"@ZEROS@": ZEROS_ID, "@FOLDER@": ZEROS_ID[:2], "@REST@": ZEROS_ID[2:]}
    script = HOSTILE
    for name, value in names.items():
        script = script.replace(name, value)
    result = rig.turn(script)

    assert host.sh(settings) == before
    assert [name[11:] for name in host.refs()] == ["good", "main", "side", "submodule"]
    assert (host.subjects()[0], host.status()) == ("Good", [])
    host.fsck()
    assert "missing" in host.git("cat-file", "--batch-check", given=ZEROS_ID)
    host.sh("git switch -q main; git switch -q good")
    assert not (rig.workspace / "ran").exists()

    assert result["status"] == 1
    assert "come back: refs/notes/commits, refs/remotes/origin/main." in result["stderr"]
    assert {denial["target"] for denial in result["denials"] if denial["kind"] == "git"} == {
        *(f"refs/heads/{name}" for name in ("huge", "url", "secret", "dotgit", "malformed")),
        "refs/heads/--upload-pack=x",
        f"refs/replace/{host.git('rev-parse', 'main')}",
        ".git/info/grafts",
        ".git/objects/info/alternates",
        ".git/hooks/post-checkout",
        ".git/hooks/post-index-change",
        ".git/hooks/reference-transaction",
        "git config core.fsmonitor",
        "git config submodule.a.url",
    }
    assert {c["path"]: c["reason"] for c in result["changes"] if c["host_executable"]} == {
        ".gitmodules": "names repositories that git fetches, in a commit on branch submodule",
        ".idea/a": "editor settings, in a commit on branch good; editor settings",
        ".vscode/tasks.json": "editor settings, in a commit on branch side",
    }


def test_ordinary_work_passes_strict(rig, host, checkout):
    host.git("submodule", "add", "-q", checkout(rig.folder / "lib", {"a": ""}).folder, "lib")
    host.sh("""
        git config -f .gitmodules submodule.lib.url /tmp/lib; git commit -qam Library
        git -C lib bundle create -q ../lib.bundle --all
        git submodule deinit -q -f lib; rm -r .git/modules
    """)
    host.commit({".env": "TOKEN=secret\n", ".vscode/settings.json": "{}"})
    rig.write({".vscode/launch.json": "{}"})
    result = rig.turn(
        """set -e; exec 2>&1
        git config user.name Agent; git config rerere.enabled true
        git clone -q lib.bundle /tmp/lib; rm lib.bundle
        git -c protocol.file.allow=always submodule update -q --init
        git -C lib switch -qc inner; git -C lib commit -qm Inner --allow-empty
        git -C lib switch -q --detach HEAD~
        git init -q --bare /tmp/fork; git remote add fork /tmp/fork
        git branch early main~; git push -qu fork early; git fetch -q fork
        git switch -qc side; echo side >README.md; git add -A; git commit -qm Side
        git switch -qc other main; echo other >README.md; git commit -qam Other
        git merge side || git commit -qam Merged
        git bisect start HEAD main; git bisect reset; git gc -q; echo 1 >>README.md; git stash
        """,
        "--strict",
    )
    assert (result["status"], result["denials"]) == (0, []), result["stderr"]
    assert host.subjects()[0] == "Merged", result["text"]
    assert host.status() == ["?? .vscode/launch.json"]
    assert "refs/remotes/fork/early" in result["stderr"] and "plain files: lib." in result["stderr"]
    (fetch,) = re.findall("`(git -c transfer.*) HEAD`", result["stderr"])
    host.sh(f"{fetch} inner")
    assert host.subjects("FETCH_HEAD") == ["Inner", "First"]
