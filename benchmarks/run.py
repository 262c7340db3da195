"""Prints each row of docs/performance.md. Run it on a quiet machine: scripts/benchmark [GROUP...]"""

import importlib
import os
import platform
import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests"))

groups = sys.argv[1:] or sorted(path.stem.removesuffix("_rows") for path in HERE.glob("*_rows.py"))
print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, Python {platform.python_version()}\n")
print("| Work | Ours | Baseline | Result | Target | |\n|---|---|---|---|---|---|")
for group in groups:
    for row in importlib.import_module(f"{group}_rows").rows():
        print(row, flush=True)
