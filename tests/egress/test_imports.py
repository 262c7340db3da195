"""What a sandbox's start does not pay for."""

import subprocess
import sys


def test_the_http_parser_is_not_loaded_before_the_first_connection():
    code = "import sys, hermes_sandboxed_acp.network.gateway; sys.exit('h11' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
