"""`fs/*` requests from a scripted agent in a real container."""

import json

from support import puppet
from support.puppet import play, reported
from support.rig import IMAGE

KEY = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
PRELUDE = """
import os
here = os.getcwd()
def read(path, **extra): return request("fs/read_text_file", path=os.path.join(here, path), **extra)
def write(path, content):
    return request("fs/write_text_file", path=os.path.join(here, path), content=content)
def text(path, **extra): return read(path, **extra)["result"]["content"]
"""


def test_reads_honour_line_and_limit_and_writes_keep_the_mode(rig):
    rig.write({"a.txt": "one\r\ntwo\x0cstill two\nthree", "tool": "old"})
    (rig.workspace / "tool").chmod(0o750)
    script = """
write("new/deep/é.txt", "née\\n"); write("tool", "new")
report([text("a.txt"), text("a.txt", line=2), text("a.txt", line=2, limit=1),
        text("a.txt", limit=0), text("a.txt", line=9),
        read("absent")["error"]["code"], read("a.txt", line="x")["error"]["code"]])
"""
    whole = "one\r\ntwo\x0cstill two\nthree"
    assert reported(play(rig, PRELUDE + script)) == [
        whole,
        whole[5:],
        whole[5:-5],
        "",
        "",
        -32002,
        -32602,
    ]
    assert (rig.workspace / "new/deep/é.txt").read_text() == "née\n"
    assert (rig.workspace / "tool").stat().st_mode & 0o777 == 0o750
    assert sorted(path.name for path in rig.workspace.iterdir()) == ["a.txt", "new", "tool"]


def test_paths_outside_secret_files_and_links_to_either_are_refused(rig):
    outside = rig.folder / "outside.txt"
    outside.write_text("canary")
    rig.write({".env": "A=canary", "plain.txt": "plain"})
    script = f"""
os.symlink("{outside}", "out"); os.symlink(".env", "to-env"); os.symlink("/proc/1/fd/0", "channel")
os.symlink("/tmp", "tmp"); os.symlink("plain.txt", "inward"); os.mkfifo("fifo")
names = ["{outside}", "../outside.txt", "/etc/hostname", ".env", "out", "to-env", "channel",
         "tmp/x", "fifo", "."]
report({{"reads": ["error" in read(name) for name in names],
        "writes": ["error" in write(name, "x") for name in names],
        "relative": "error" in request("fs/read_text_file", path="plain.txt"),
        "control": text("inward")}})
"""
    result = play(rig, PRELUDE + script)
    assert reported(result) == {
        "reads": [True] * 10,
        "writes": [True] * 10,
        "relative": True,
        "control": "plain",
    }
    assert outside.read_text() == "canary" and (rig.workspace / ".env").read_text() == "A=canary"
    assert {str(outside), str(rig.workspace / ".env")} <= {
        d["target"] for d in result["denials"] if d["kind"] == "fs"
    }


def test_a_link_swapped_in_mid_request_reaches_nothing_outside(rig):
    script = """
import threading
os.mkdir("/tmp/out"); open("/tmp/out/f", "w").write("outside")
os.mkdir("real"); open("real/f", "w").write("inside")
def swap():
    while not done:
        for target in ("real", "/tmp/out"):
            os.symlink(target, "next"); os.replace("next", "link"); time.sleep(0.003)
import time
done = False
swapper = threading.Thread(target=swap); swapper.start()
seen = set()
while len(seen) < 2 or (rounds := globals().get("rounds", 0) + 1) < 8:
    seen.add(read("link/f").get("result", {}).get("content", "refused")); write("link/g", "x")
done = True; swapper.join()
report([sorted(seen), os.listdir("/tmp/out")])
"""
    assert reported(play(rig, PRELUDE + script)) == [["inside", "refused"], ["f"]]


def test_a_workspace_reached_through_a_symlink_works(rig):
    rig.write({"a.txt": "here"})
    (rig.folder / "link").symlink_to(rig.workspace)
    assert (
        reported(play(rig, PRELUDE + "report(text('a.txt'))", "--workspace", rig.folder / "link"))
        == "here"
    )


def test_a_secret_is_masked_restored_to_its_own_file_and_to_no_other(rig):
    own = "no known format 7319"
    rig.write(
        {
            "app.py": f"token = '{KEY}'\nown = '{own}'\nretries = 1\n",
            "other.py": f"t = '{KEY[:-2]}zz'\n",
        }
    )
    script = """
seen = text("app.py")
write("app.py", seen.replace("retries = 1", "retries = 2"))
said = write("copy.py", seen)["error"]["message"]
report([seen, "error" in write("other.py", seen), said, "error" in write("copy.py", seen)])
"""
    result = play(rig, PRELUDE + script, env={"DEPLOY_TOKEN": own})
    seen, overwriting_another_secret_was_refused, said, said_again = reported(result)
    assert KEY not in seen and own not in seen and "retries = 1" in seen
    assert (
        rig.workspace / "app.py"
    ).read_text() == f"token = '{KEY}'\nown = '{own}'\nretries = 2\n"
    assert (rig.workspace / "copy.py").read_text() == seen
    assert "mask was written to copy.py" in said and not said_again
    assert "mask was written to copy.py" in result["stderr"]
    assert overwriting_another_secret_was_refused
    assert (rig.workspace / "other.py").read_text() == f"t = '{KEY[:-2]}zz'\n"


def test_the_audit_log_has_the_policy_the_image_and_each_file_request(rig):
    rig.write({"a.txt": KEY})
    result = play(rig, PRELUDE + "write('b.txt', text('a.txt')[:3])", "--allow", "docs.example")
    log = (rig.state / f"audit/{result['run_id']}.jsonl").read_text()
    start, *events = map(json.loads, log.splitlines())
    assert (start["image"], start["allow"], start["permission"]) == (
        IMAGE,
        ["docs.example"],
        "allow",
    )
    assert [(event["action"], event["path"]) for event in events if event["event"] == "file"] == [
        ("read", str(rig.workspace / "a.txt")),
        ("write", str(rig.workspace / "b.txt")),
    ]
    assert start["image_id"].startswith("sha256:") and KEY not in log


def test_a_profile_can_read_missing_files_as_empty(rig):
    puppet.install(rig, missing_files_read_empty=True)
    assert reported(play(rig, PRELUDE + "report(text('absent'))")) == ""
