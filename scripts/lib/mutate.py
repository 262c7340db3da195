"""Applies each mutation to this folder's source, runs its test, and prints a table.

`scripts/mutate` runs this in a copy of the project.
"""

import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOME_TEST_FAILED = 1  # pytest's other statuses mean that the test did not run at all


def mutations():
    entries = []
    for path in sorted(ROOT.glob("tests/mutations/*.toml")):
        entries += tomllib.loads(path.read_text())["mutation"]
    return sorted(entries, key=lambda entry: entry["guarantee"])


def pytest(*arguments):
    command = ["pytest", "-q", "--tb=line", "-p", "no:cacheprovider", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def rewrite(path, text):
    """Python would take a cached file for current if the size and the second were the same."""
    path.write_text(text)
    for cached in path.parent.glob(f"__pycache__/{path.stem}.*"):
        cached.unlink()


def is_caught(mutation):
    path = ROOT / mutation["file"]
    original = path.read_text()
    if original.count(mutation["old"]) != 1:
        sys.exit(f"{mutation['file']} must hold this exactly once: {mutation['old']!r}")
    mutated = original.replace(mutation["old"], mutation["new"])
    if path.suffix == ".py":
        compile(mutated, path, "exec")  # a syntax error would fail any test
    rewrite(path, mutated)
    try:
        done = pytest("--exitfirst", "--timeout", "60", mutation["test"])
    finally:
        rewrite(path, original)
    return done.returncode == SOME_TEST_FAILED and "FAILED " in done.stdout


def main(words):
    chosen = [
        mutation
        for mutation in mutations()
        if not words or any(word in mutation["guarantee"] + mutation["mechanism"] for word in words)
    ]
    if not chosen:
        sys.exit("No mutation has any of those words.")
    control = pytest("--numprocesses", "auto", *{mutation["test"] for mutation in chosen})
    if control.returncode:
        sys.exit(f"{control.stdout}\nThese tests must pass before anything is removed.")

    survivors = 0
    print("| | Mechanism removed | Test | Result |\n|---|---|---|---|")
    for mutation in chosen:
        caught = is_caught(mutation)
        survivors += not caught
        test = mutation["test"].partition("::")[2]
        result = "failed, as it should" if caught else "DID NOT FAIL"
        print(f"| {mutation['guarantee']} | {mutation['mechanism']} | `{test}` | {result} |")
        sys.stdout.flush()
    return 1 if survivors else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
