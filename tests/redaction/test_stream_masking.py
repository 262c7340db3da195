"""The streaming masker, which knows nothing of ACP."""

import random
import secrets

from hermes_sandboxed_acp.policy.secrets.login_files import secrets_in
from hermes_sandboxed_acp.policy.secrets.redaction import Redactor
from hermes_sandboxed_acp.policy.secrets.stream_masking import HEAD_LENGTH, StreamMasker

KEY = "sk-" + secrets.token_hex(12)


def streamed(redactor, chunks):
    masker = StreamMasker(redactor)
    return "".join(map(masker.feed, chunks)) + masker.flush()


def test_a_key_is_masked_wherever_it_is_cut():
    for cut in range(len(KEY) + 1):
        let_through = KEY[:cut] if cut < HEAD_LENGTH else ""
        chunks = ["<" + KEY[:cut], KEY[cut:] + ">"]
        assert streamed(Redactor([KEY]), chunks) == f"<{let_through}[REDACTED]>"
    assert streamed(Redactor([KEY]), KEY * 2) == "sk-[REDACTED]" * 2


def test_ordinary_text_is_neither_delayed_nor_changed():
    masker = StreamMasker(Redactor([KEY]))
    chunks = ["Continue? yes", " or ask", "-", "x", ""]
    assert [masker.feed(chunk) for chunk in chunks] == chunks and masker.flush() == ""


def test_the_rest_of_a_key_is_masked_even_after_a_flush():
    masker = StreamMasker(Redactor([KEY]))
    assert [masker.feed(KEY[:9]), masker.flush(), masker.flush()] == ["", KEY[:9], ""]
    assert masker.feed(KEY[9:] + ".") == "[REDACTED]."


def test_overlapping_secrets_never_show_and_nothing_else_is_lost():
    chance = random.Random(0)
    for _ in range(2000):
        known = ["".join(chance.choices("ab", k=chance.randint(8, 11))) for _ in range(3)]
        text = "".join(chance.choices([*known, known[0][:7], "a", "b", "."], k=8))
        cuts = sorted(chance.choices(range(len(text)), k=6))
        chunks = [text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        shown = streamed(Redactor(known), chunks)
        assert not any(secret in shown for secret in known)
        assert shown.count(".") == text.count(".")
        assert shown == text or any(secret in text for secret in known)


def test_login_tokens_are_found_in_any_format_but_a_sentence_is_none():
    token = "t0k" + secrets.token_hex(12)
    for content in (f'{{"token": "Bearer {token}"}}', f"user: somebody_or_other\nauth: {token}\n"):
        assert secrets_in(content.encode()) == [token]
    assert secrets_in(b'{"token": "Your machine may run these changes unasked"}') == []
