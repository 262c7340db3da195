"""Prints each row of docs/performance.md. Run it on a quiet machine, by scripts/benchmark."""

import os
import platform
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent

groups = sys.argv[1:] or sorted(path.stem.removesuffix("_rows") for path in HERE.glob("*_rows.py"))
print(
    f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, Python {platform.python_version()}\n"
)
print("| Work | Ours | Baseline | Result | Target | |\n|---|---|---|---|---|---|", flush=True)
for group in groups:
    # A process each, so that no group measures memory that another has left.
    program = f"import {group}_rows\nfor row in {group}_rows.rows(): print(row, flush=True)"
    paths = os.pathsep.join(map(str, (HERE, HERE.parent / "tests")))
    subprocess.run(
        [sys.executable, "-c", program], env={**os.environ, "PYTHONPATH": paths}, check=True
    )
