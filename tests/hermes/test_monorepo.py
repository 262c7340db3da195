"""Hermes, started in a package of a larger repository."""

from pathlib import Path

from support.hermes import REPORT, play, report_in
from support.monorepo import Shop


def test_the_keys_bring_in_the_repository_and_a_folder_but_not_for_a_title(provider, rig):
    shop = Shop(rig)
    provider.folder, charts = shop.web, rig.folder / "charts"
    charts.mkdir()
    (charts / "sales.png").write_text("chart")
    look = play([["shell", f"pwd; git log --format=%s; ls {charts}"], REPORT])
    history = []
    assert "`acp_sandbox.workspace.repo: true`" in provider.chat(history, look).content

    provider.configure(workspace={"repo": True, "read": [str(charts)]})
    reply = provider.chat(history, look).content
    assert report_in(reply)["output"].split() == [str(shop.web), "First", "sales.png"]
    assert "Git will not work" not in reply

    reply = provider.chat(history, play([["say", f"MEDIA:{charts}/sales.png"]])).content
    assert Path(reply.rpartition("MEDIA:")[2].split()[0]).read_text() == "chart"
    title = provider.ask(look, conversation=None).choices[0].message.content
    assert report_in(title)["output"].split()[0] == "/workspace"
    assert "sales.png" not in report_in(title)["output"]
