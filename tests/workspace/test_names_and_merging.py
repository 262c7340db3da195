"""Folding names and merging reports. Nothing here needs root or an engine."""

import itertools
import sys
import unicodedata

import pytest

from hermes_sandboxed_acp.config.workspace import WorkspaceSettings
from hermes_sandboxed_acp.files.changes.edits import Edit, Entry
from hermes_sandboxed_acp.files.changes.merge import merge_changes, merge_edits
from hermes_sandboxed_acp.files.scan.scanner import WorkspaceScanner
from hermes_sandboxed_acp.policy.files import paths
from hermes_sandboxed_acp.policy.files.names import fold
from hermes_sandboxed_acp.policy.files.paths import PathRules
from hermes_sandboxed_acp.records import Change


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (".vscode", ".VSCode"),
        (".vscode", ".v\u017fcode"),
        (".kube/config", ".\u212aube/config"),
        (".git", ".g\u0131t"),
        ("strasse", "STRA\u1e9eE"),
        ("caf\u00e9", "CAFE\u0301"),
        (".git/config", "\ufeff.g\u200cit/config"),
        (".envrc", ".envrc. ."),
        (".git/hooks", ".git /hooks"),
        (".env", ".env::$DATA"),
        (".git/hooks", ".git::$INDEX_ALLOCATION/hooks"),
        ("a/.git/config", "a/GIT~1/config"),
    ],
)
def test_spellings_of_one_file_fold_alike(one, other):
    assert fold(one) == fold(other) == fold(fold(other))


@pytest.mark.parametrize(
    "path", ["", "..", "../a", "a/./b", "...", "notes~", "a 10:30.pem", "id_rsa~1", "caf\u00e9"]
)
def test_what_is_no_other_spelling_is_left_alone(path):
    assert fold(path) == path


def test_every_cased_character_folds_like_its_other_forms():
    for letter in map(chr, range(sys.maxunicode + 1)):
        if letter.lower() != letter or letter.upper() != letter:
            forms = (letter.lower(), letter.upper(), unicodedata.normalize("NFD", letter))
            assert {fold(form) for form in forms} == {fold(letter)}, ascii(letter)


def test_patterns_that_restrict_match_every_spelling_and_those_that_free_match_one():
    rules = PathRules(
        hide=["Customers/", "*.csv", "!Public.csv"],
        protect=["Makefile"],
        reveal=[".env"],
        unprotect=[".vscode"],
    )
    assert rules.hidden("CU\u017fTOMERS", True) and rules.hidden("a.CSV", False)
    assert rules.hidden("public.csv", False) and not rules.hidden("Public.csv", False)
    assert rules.protected("makefile", False)
    assert rules.hidden(".ENV", False) and not rules.hidden(".env", False)
    assert rules.protected(".VSCODE", True) and not rules.protected(".vscode", True)


def test_acp_file_requests_are_refused_in_every_spelling(rig):
    rig.write({"keys/a.pem": "PRIVATE KEY-----", "live.txt": "", "node_modules/a": ""})
    rig.write({"Live.txt": "another file, since this file system lists both"})
    (rig.workspace / ".env").symlink_to("live.txt")
    scanner = WorkspaceScanner(WorkspaceSettings(), rig.workspace)
    scanner.scan()

    def refused(path, write):
        return scanner.refusal(f"{rig.workspace}/{path}", write=write) is not None

    for path in ("KEYS/A.PEM", "LIVE.TXT", ".\u017fsh/config", ".envrc.", "ENV~1"):
        assert refused(path, write=False), path
    for path in ("NODE_MODULES/a", ".G\u200cIT/config", ".v\u017fcode/tasks.json"):
        assert refused(path, write=True) and not refused(path, write=False), path
    assert not refused("Live.txt", write=True)


def test_no_order_of_changes_loses_a_flag():
    kinds = ("created", "modified", "deleted")
    steps = [Change("a", kind, bool(why), why) for kind in kinds for why in ("", "one", "two")]
    for sequence in itertools.product(steps, repeat=3):
        merged = []
        for change in sequence:
            merged = merge_changes(merged, [change])
        reasons = {change.reason for change in sequence if change.host_executable}
        kept = [set(change.reason.split("; ")) for change in merged if change.host_executable]
        assert kept == ([reasons] if reasons else []), sequence


@pytest.mark.parametrize(
    ("first", "second", "together"),
    [
        ("created", "modified", ["created"]),
        ("created", "deleted", []),
        ("modified", "deleted", ["deleted"]),
        ("deleted", "created", ["modified"]),
    ],
)
def test_two_changes_to_one_path_become_one(first, second, together):
    merged = merge_changes([Change("a", first)], [Change("a", second)])
    assert [change.change for change in merged] == together


def test_an_edit_keeps_its_flag_until_it_is_wholly_undone():
    old, planted, tidied = (Entry("file", 0o644, digest) for digest in "abc")
    earlier = {"a": Edit(old, planted, "install script")}
    merged = merge_edits(earlier, {"a": Edit(planted, tidied)}, lambda joined: {})
    assert merged == {"a": Edit(old, tidied, "install script")}
    assert merge_edits(merged, {"a": Edit(tidied, old)}, lambda joined: {}) == {}


def test_the_quick_filter_passes_over_no_name_that_a_table_matches():
    exact = (*paths._SECRET_FILES, *paths._SECRET_FOLDERS, *paths._AMBIGUOUS_NAMES)
    endings = (*paths._KEY_STORES, *paths._AMBIGUOUS_ENDINGS, ".env", ".code-workspace")
    names = [
        *exact,
        *paths._PROTECTED,
        *(f"a{ending}" for ending in (*endings, ".tfstate", ".tfstate.1.backup")),
        *(f"{beginning}x" for beginning in (*paths._AMBIGUOUS_BEGINNINGS, ".env", ".envrc")),
    ]
    rules = PathRules()
    assert [name for name in names if not rules.may_apply(f"a/{name.upper()}")] == []
    assert not rules.may_apply("src/main.py")
