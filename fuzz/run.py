"""Fuzzes one parser with atheris.

Usage: python fuzz/run.py TARGET [libFuzzer options, such as -max_total_time=60]
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["hermes_sandboxed_acp"]):
    from properties import TARGETS

if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
    sys.exit(f"{__doc__}\nTargets: {', '.join(TARGETS)}")
name, *options = sys.argv[1:]
target = TARGETS[name]


def one_input(data):
    target.check(data)


folder = Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))  # the corpus, and any input that fails
for number, seed in enumerate(target.seeds):
    (folder / f"seed-{number}").write_bytes(seed)
atheris.Setup(
    [sys.argv[0], "-timeout=10", f"-artifact_prefix={folder}/", *options, str(folder)], one_input
)
atheris.Fuzz()
