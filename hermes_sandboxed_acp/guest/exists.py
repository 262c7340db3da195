"""Reads a path as JSON, and prints whether it exists. See cli/live_check.py."""

import json
import os
import sys

if __name__ == "__main__":
    print(json.dumps(os.path.lexists(json.load(sys.stdin))))
