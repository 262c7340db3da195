"""The list of commands, and Tab in a real bash."""

import importlib
import pkgutil
import re
import subprocess
import sys

from hermes_sandboxed_acp import cli
from hermes_sandboxed_acp.cli.command_list import GROUPS, SUMMARIES
from hermes_sandboxed_acp.policy.secrets.redaction import Redactor
from hermes_sandboxed_acp.report.audit_log import AuditLog


def test_every_command_is_in_one_group():
    names = {found.name for found in pkgutil.iter_modules(cli.__path__)} - {"__main__"}
    modules = {name: importlib.import_module(f"{cli.__name__}.{name}") for name in names}
    commands = [name for name, module in modules.items() if hasattr(module, "command")]
    listed = [name.replace("-", "_") for group in GROUPS.values() for name in group]
    assert sorted(listed) == sorted(commands)


def test_help_has_the_groups_and_imports_no_command(rig):
    program = [sys.executable, "-X", "importtime", "-m", cli.__name__, "--help"]
    done = subprocess.run(program, capture_output=True, text=True, check=True)
    assert all(f"\n{heading}:\n" in done.stdout for heading in GROUPS)
    for name, summary in SUMMARIES.items():
        assert re.search(rf"\n  {name} +{re.escape(summary)}\n", done.stdout)
    assert "cli.output" in done.stderr and "cli.options" not in done.stderr


def test_bash_completes_commands_agents_and_this_folders_runs(rig, terminal):
    rig.configure(agents={"mine": {"image": "mine"}})
    review = rig.turn("touch made", "--mode", "review")["run_id"]
    for run, folder in (("19990101-here", rig.workspace), ("19990101-elsewhere", rig.home)):
        log = AuditLog(run, Redactor())
        log.write("start", workspace=str(folder))
        log.close()
    (rig.state / "audit/19990101-later.jsonl").write_text('{"format": 99}\n')
    terminal.enter('eval "$(_ACP_SANDBOX_COMPLETE=bash_source acp-sandbox)"')
    terminal.expect_prompt()

    def completes(typed, rest):
        terminal.press("C-u")
        terminal.type(f"acp-sandbox {typed}\t.")  # Bash reads the dot once it has completed.
        terminal.expect(rf"^host> acp-sandbox {typed}{rest}\.\Z")

    completes("ins", "tall-hermes ")
    completes("exec --agent mi", "ne ")
    completes("login gem", "ini ")
    completes("log 1999", "0101-here ")
    completes("run --resume 1999", "0101-here ")
    completes("apply ", f"{review} ")
    rig.config_file.write_text("acp_sandbox: [")
    completes("build gem", "")
