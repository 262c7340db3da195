"""Hermes learns its folder with each request, and takes that project's file then."""

from support.hermes import REPORT, play, report_in


def test_the_file_is_ignored_with_a_notice_until_it_is_accepted(provider, rig):
    rig.write({".acp-sandbox.yaml": "acp_sandbox: {workspace: {reveal: .env}}", ".env": "shown"})
    look, history = play([["shell", "cat .env"], REPORT]), []
    reply = provider.chat(history, look).content
    assert "shown" not in report_in(reply)["output"] and "you have not accepted it" in reply

    assert rig.cli("trust", "--yes", "--hermes").returncode == 0
    assert report_in(provider.chat(history, look).content)["output"] == "shown"
