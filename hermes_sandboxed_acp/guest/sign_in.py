"""Starts a sign-in command, with a stand-in for the browser that prints the URL it is given.

There is no browser in the container, and some CLIs show their URL only by opening it.
"""

from __future__ import annotations

import os
import shlex
import sys


def main() -> None:
    folder = os.path.join(os.environ["HOME"], ".acp-sandbox", "bin")
    os.makedirs(folder, exist_ok=True)
    browser = os.path.join(folder, "xdg-open")
    # The script names the terminal, because a browser is usually started with its output discarded.
    terminal = shlex.quote(os.ttyname(1))
    with open(browser, "w") as file:
        file.write("#!/bin/sh\n")
        file.write(f"printf '\\nOpen this in your browser:\\n%s\\n' \"$1\" >{terminal}\n")
    os.chmod(browser, 0o700)
    os.environ.setdefault("BROWSER", browser)
    os.environ["PATH"] = f"{folder}:{os.environ.get('PATH', os.defpath)}"
    try:
        os.execvp(sys.argv[1], sys.argv[1:])
    except OSError as error:
        sys.exit(f"cannot run {sys.argv[1]}: {error.strerror}")


if __name__ == "__main__":
    main()
