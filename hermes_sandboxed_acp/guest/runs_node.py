"""Prints, as JSON, whether any process in the container is Node. See sandbox/compiled_code.py."""

import os


def is_node(process: str) -> bool:
    try:
        return os.path.basename(os.readlink(f"/proc/{process}/exe")).startswith("node")
    except OSError:
        return False


if __name__ == "__main__":
    print("true" if any(map(is_node, filter(str.isdecimal, os.listdir("/proc")))) else "false")
