import json
import random
import string
import sysconfig
from pathlib import Path

import pcre2
import pytest

from hermes_sandboxed_acp.policy.secrets import redaction, secret_shapes
from hermes_sandboxed_acp.policy.secrets.key_formats import KEY_FORMATS
from hermes_sandboxed_acp.policy.secrets.redaction import (
    Redactor,
    has_stand_in,
    host_secrets,
    restore,
)


def generated(length, alphabet=string.ascii_letters + string.digits, seed=0):
    """Made here, so that no secret scanner takes this file for a leak."""
    return "".join(random.Random(f"{length} {seed}").choices(alphabet, k=length))


HEX = "0123456789abcdef"
KEYS = [
    "sk-" + generated(48),
    "sk-ant-api03-" + generated(93),
    "sk-or-v1-" + generated(64, "0123456789abcdef"),
    "perm-YWxpY2U=.NDItMQ==." + generated(28),
    "perm-" + generated(24),
    "key_" + generated(64, "0123456789abcdef"),
    "ghp_" + generated(36),
    "github_pat_" + generated(82),
    "glpat-" + generated(20),
    "AKIA" + generated(16, string.ascii_uppercase),
    "AIza" + generated(35),
    "xoxb-" + generated(40),
    "sk_live_" + generated(24),
    "npm_" + generated(36),
    "hf_" + generated(34),
    "glrt-" + generated(20),
    "dop_v1_" + generated(64, HEX),
    "dp.st.dev." + generated(43),
    "hvs." + generated(90),
    f"SG.{generated(22)}.{generated(43)}",
    "xapp-1-" + generated(60),
    "AGE-SECRET-KEY-1" + generated(58, string.ascii_uppercase + string.digits),
    "tskey-auth-" + generated(44),
    "dapi" + generated(32, HEX),
    "GOCSPX-" + generated(28),
    "whsec_" + generated(32),
    "dckr_pat_" + generated(27),
    "shpat_" + generated(32, HEX),
    "lsv2_pt_" + generated(43),
    f"bkua_{generated(12)}_{generated(40)}",
    f"bkct_{generated(8)}.{generated(64)}",
    "nfc_" + generated(36),
    "fm1r_" + generated(80),
    "sntryi_" + generated(64, HEX),
    f"dt0s16.{'A1' * 12}.{'B2' * 32}",
    f"eyJ{generated(20)}.eyJ{generated(40)}.{generated(43)}",
]
VALUE = generated(32)
BODY = [generated(64, seed=line) for line in range(4)] + ["c2hvcnQ="]
BEGIN, END = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))
BLOCK = "\n".join([BEGIN, *BODY, END])


@pytest.mark.parametrize("key", KEYS, ids=lambda key: key[:7])
def test_a_vendors_key_is_found_wherever_it_stands(key):
    for place in (
        "{}",
        "-{}\n",
        'x = "{}"',
        "İ😀\ud800{} é",
        '"a\\n{}"',
        "${{KEY:-{}}}",
        "?k={}&x",
    ):
        assert Redactor().redact(place.format(key)) == place.format("[REDACTED]")


@pytest.mark.parametrize(
    ("place", "secret"),
    [
        ('{{"api_key": "{}"}}', VALUE),
        ('{{"accessToken":"{}"}}', VALUE),
        ('"{{\\"client_secret\\": \\"{}\\"}}"', VALUE),
        ('{{"password": "{}"}}', "hunter2!"),
        ("DB_PASSWORD={}\r\n", "hunter22"),
        ("aws_secret_access_key = {}", generated(20) + "/" + generated(19)),
        ("X-Api-Key: {}", generated(32, "0123456789abcdef")),
        ("Authorization: Bearer {}", VALUE),
        ("authorization: Basic {}", "dXNlcjpwYXNz"),
        ("postgres://app:{}@db.example:5432/app", "s3cr:et@x"),
        ("redis://:{}@db.example", "swordfish"),
        ("<password>{}</password>", VALUE),
        ('<add key="ApiToken" value="{}"/>', VALUE),
        ('api_key: str = "{}"', VALUE),
        ("MAILER_KEY={}", VALUE),
        ("secret_key_base:        {}", generated(64, HEX)),
        ('{{"auth": "{}"}}', VALUE),
        ('DB_PASS="{}"', "hunter2!"),
        ("https://files.example/a?sv=1&sig={}&x", generated(43) + "%3D"),
        ("https://chat.example/api/webhooks/123456789012345678/{}", generated(68)),
        ("bot 123456789{}", ":AA" + generated(33)),
        ("//packages.example/:_authToken={}", VALUE),
    ],
)
def test_only_the_value_of_a_field_header_or_uri_goes(place, secret):
    assert Redactor().redact(place.format(secret)) == place.format("[REDACTED]")


def test_every_prefix_is_found_in_short_and_in_long_text():
    """A long text is searched only behind a gate, which must open for each prefix by itself."""
    bodies = [generated(130), generated(64, HEX), generated(48, HEX), generated(40, HEX)]
    bodies += [generated(32, HEX), "A1" * 8, "1A" * 30, f"{'A1' * 12}.{'A1' * 32}"]
    starts = ("", "pt_", "AgE", "s.", "ct.", "eyJ", "live_", "b-", "pw_", "s01.")
    for key_format in KEY_FORMATS:
        for prefix in key_format.prefixes.split():
            keys = (prefix + start + body for start in starts for body in bodies)
            key = next((key for key in keys if key_format.kind in Redactor().find(key)), None)
            assert key, prefix
            assert key_format.kind in Redactor().find(key + " " * 20_000), prefix


def test_an_exact_value_is_found_in_a_very_long_text():
    redactor = Redactor(["sésame (ouvre-toi)", "never-in-the-text"])
    assert redactor.redact("é" * 600_000 + "sésame (ouvre-toi)") == "é" * 600_000 + "[REDACTED]"
    assert not redactor.holds_known("é" * 600_000 + "sèsame (ouvre-toi)")


def test_few_generated_values_are_taken_for_names():
    values = [generated(length, seed=seed) for length in (24, 32, 40) for seed in range(500)]
    missed = [value for value in values if not Redactor().find(f"token={value}")]
    assert len(missed) <= len(values) // 200


@pytest.mark.parametrize(
    "text",
    [
        BLOCK,
        BLOCK.replace("\n", "\r\n"),
        json.dumps({"private_key": BLOCK}),
        BLOCK.replace("\n", "\n+"),
    ],
    ids=["file", "crlf", "json", "diff"],
)
def test_a_private_key_loses_every_line(text):
    redacted = Redactor().redact(text + "\nafter")
    assert not any(line in redacted for line in BODY)
    assert BEGIN in redacted and END in redacted and redacted.endswith("after")


def test_a_private_key_that_is_cut_short_takes_no_prose_with_it():
    assert Redactor().redact(f"{BEGIN}\n{BODY[0]}\nand so on") == f"{BEGIN}\n[REDACTED]\nand so on"


@pytest.mark.parametrize(
    "code",
    [
        "token = self.oauth2_client.access_token",
        "secret = load_secret_from_s3Bucket2Go(name)",
        "password: Optional[str] = None",
        "connect(password=password2)",
        '{"password": "Password", "api_key": "your-api-key-goes-here"}',
        '{"password": "Contraseña", "new_password": "パスワード入力"}',
        "PASSWORD=${DB_PASSWORD}",
        'class="sk-circle-fade-dot-container perm-check-for-admin-users '
        'task-0123456789abcdefghijkl"',
        "postgres://user:password@host https://host.example:8443/a@b postgres://u:${PW}@h",
        f'if line.startswith("{BEGIN}"):\n    end = "{END}"',
        "Authorization: Bearer YOUR_ACCESS_TOKEN_HERE",
        f"CACHE_KEY={VALUE} PUBLIC_KEY={VALUE} {{'key': '{VALUE}'}} bypass='{VALUE}'",
        "napi_create_external_arraybuffer_with_finalizer sbp_read_the_whole_block_from_the_device",
        "cache_key = 'a94a8fe5ccb19ba61c4c0873d391e987982fbbd3'",
    ],
)
def test_ordinary_code_is_left_alone(code):
    assert Redactor().find(code) == []


def test_the_standard_library_is_left_alone():
    library = Path(sysconfig.get_path("stdlib"))
    files = [
        path
        for part in ("", "asyncio", "email", "http", "logging")
        for path in (library / part).glob("*.py")
    ]
    assert len(files) > 100
    assert [path.name for path in files if Redactor().find(path.read_text(errors="replace"))] == []


def test_an_exact_value_goes_in_its_json_and_url_spellings_too():
    redactor = Redactor(['open "sesame"/1', "short", ""])
    text = 'open "sesame"/1 open \\"sesame\\"/1 open%20%22sesame%22%2F1 short'
    assert redactor.redact(text) == "[REDACTED] [REDACTED] [REDACTED] short"
    assert redactor.find(text) == ["known"]


def test_overlapping_secrets_leave_no_part():
    assert Redactor(["abcdefgh", "efghijkl"]).redact("<abcdefghijkl>") == "<[REDACTED]>"


def test_stand_ins_keep_the_lines_and_survive_an_edit():
    redactor, text = Redactor(), f"name = 1\nkey = '{KEYS[0]}'\n{BLOCK}\n"
    masked, stand_ins = redactor.mask(text)
    assert has_stand_in(masked) and not has_stand_in(text)
    assert masked.count("\n") == text.count("\n")
    assert not any(secret in masked for secret in (KEYS[0], *BODY))
    assert restore(masked.replace("name = 1", "name = 2"), stand_ins) == text.replace(
        "name = 1", "name = 2"
    )
    assert redactor.mask(text)[0] == masked
    assert Redactor().mask(text)[0] != masked, "a stand-in would confirm a guess"
    assert restore(masked, {}) == masked


def test_a_text_with_too_many_secrets_to_list_goes_whole(monkeypatch):
    monkeypatch.setattr(redaction, "MAX_SECRETS", 3000)
    text = "".join(f"x://a:b{number}@c\n" for number in range(3001))
    masked, stand_ins = Redactor().mask(text)
    assert Redactor().redact(text) == "[REDACTED]"
    assert len(stand_ins) == 1 and restore(masked, stand_ins) == text


@pytest.mark.parametrize(("gap", "goes_whole"), [(0, True), (24, False)])
def test_many_secrets_go_one_by_one_unless_they_leave_little_else(gap, goes_whole):
    line, count = "x://a:{}@c" + " " * gap + "\n", redaction.FEW_SECRETS + 1
    expected = "[REDACTED]" if goes_whole else line.format("[REDACTED]") * count
    assert Redactor().redact(line.format("b") * count) == expected


def test_a_candidate_too_long_for_the_matcher_takes_the_whole_text():
    assert Redactor().redact(f"{KEYS[0]} {BEGIN}{'_' * 16_000_000}{BODY[0]}") == "[REDACTED]"


def test_a_long_text_is_searched_for_the_same_shapes_as_a_short_one():
    text = " ".join([*KEYS, BLOCK, f"TOKEN={VALUE} Bearer {VALUE} a://b:swordfish@c"])
    assert Redactor().redact(text + " " * 100_000) == Redactor().redact(text) + " " * 100_000


def test_a_system_that_forbids_the_jit_redacts_the_same(monkeypatch):
    def forbidden(pattern):
        raise pcre2.LibraryError(-48)

    monkeypatch.setattr(pcre2.Pattern, "jit_compile", forbidden)
    monkeypatch.setattr(secret_shapes, "_compiled", secret_shapes._compiled.__wrapped__)
    assert (
        Redactor().redact(" ".join([*KEYS, f"token={VALUE}"]))
        == "[REDACTED] " * len(KEYS) + "token=[REDACTED]"
    )


def test_host_secrets_are_the_values_of_secret_names():
    secret = {"OPENAI_API_KEY": VALUE, "GH_TOKEN": "x1234567", "PGPASSWORD": "hunter2!!"}
    other = {
        "PATH": "/usr/bin:/bin",
        "SSH_KEY": "/home/a/.ssh/id",
        "DB_PASSWORD": "postgres",
        "MAX_TOKENS": "1234567x",
    }
    assert host_secrets(secret | other) == list(secret.values())
