"""What Hermes' prompt points the agent to is there for it: a skill's scripts, and images."""

import base64
import json

import pytest
from support.hermes import REPORT, audit_events, play, report_in
from support.model import ScriptedModel, script, shell, tool

from hermes_sandboxed_acp.hermes import images
from hermes_sandboxed_acp.hermes.images import take_images
from hermes_sandboxed_acp.hermes.transcript import text_of

PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAA"
    "AABJRU5ErkJggg=="
)


def add_skill(folder):
    skill = folder / "lint"
    (skill / "scripts").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: lint\ndescription: Lints.\n---\nRun the script.\n")
    (skill / "scripts/lint.py").write_text("print('linted')\n")
    (skill / ".env").write_text("TOKEN=of-the-skill\n")
    (folder / ".hub").mkdir()
    (folder / ".hub/lock.json").write_text("of-the-hub")
    return skill


def with_images(*urls):
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return {"role": "user", "content": [{"type": "text", "text": "Look."}, *parts]}


def inline(size):
    return f"data:image/png;base64,{base64.b64encode(b'x' * size).decode()}"


def test_real_gemini_runs_a_skills_script_sees_an_image_and_writes_a_memory(hermes, rig):
    skill = add_skill(hermes.home / "skills")
    picture = rig.folder / "picture.png"
    picture.write_bytes(base64.b64decode(PNG))
    steps = (
        tool("discovered_tool_skill_view", name="lint"),
        shell(f"python3 {skill}/scripts/lint.py"),
        tool("discovered_tool_memory", action="add", target="memory", content="Lint first."),
        tool("discovered_tool_terminal", command=f"touch {hermes.host_mark}"),
    )
    with ScriptedModel(rig.folder) as model:
        hermes.configure(
            model={"provider": "gemini-acp-sandboxed", "default": "gemini"},
            acp_sandbox={"network": model.network, "permission": "allow"},
        )
        arguments = "chat", "-Q", "--image", picture, "-q", script(*steps)
        done = hermes.command("hermes", *arguments, env=model.env)

    assert done.returncode == 0 and "Done." in done.output, done.output
    viewed, ran, *_ = model.results
    assert str(skill) in viewed and "linted" in ran
    assert "Lint first." in (hermes.home / "memories/MEMORY.md").read_text()
    assert len(audit_events(rig, "prompt")) == 1 and not hermes.host_mark.exists()
    assert any(PNG.encode() in request.content for request in model.requests)


def test_skills_are_read_only_without_their_secrets_and_only_for_who_may_view_them(provider, rig):
    skills = [add_skill(provider.home / "skills"), add_skill(rig.folder / "team-skills")]
    look = "".join(
        f"python3 {skill}/scripts/lint.py; cat {skill}/.env {skill}/../.hub/*; touch {skill}/new; "
        for skill in skills
    )

    def seen(**keys):
        provider.configure(**keys)
        with (provider.home / "config.yaml").open("a") as config:
            config.write(f"skills: {json.dumps({'external_dirs': ['~/../team-skills']})}\n")
        reply = provider.ask(play([["shell", look], REPORT])).choices[0].message.content
        return report_in(reply)["output"]

    output = seen()
    assert output.count("linted") == 2 and "of-the-" not in output
    assert not any((skill / "new").exists() for skill in skills)
    policy = rig.cli("policy", "--hermes", "--agent", "junie").stdout
    assert all(str(skill.parent) in policy for skill in skills)
    assert "linted" not in seen(forwarded_tools="none")


def test_an_agent_that_takes_no_images_and_its_user_are_told(provider):
    message = with_images(inline(10))
    message["content"][0]["text"] = play([REPORT])
    reply = provider.ask([message]).choices[0].message.content
    left_out = "An image was left out: this agent takes no images."
    assert left_out in reply and left_out in report_in(reply)["prompts"][0]


@pytest.mark.parametrize(
    ("urls", "sent", "reason"),
    [
        ([inline(100), inline(100)], 2, None),
        ([inline(101)], 0, "larger than"),
        ([inline(100)] * 3, 2, "at most"),
        ([inline(1)] * 11, 10, "at most"),
        (["https://pictures.example/a.png", "file:///etc/passwd"], 0, "not an attached"),
        (["data:image/svg+xml;base64,AAAA"], 0, "not an attached"),
    ],
)
def test_images_are_bounded_and_never_fetched(monkeypatch, urls, sent, reason):
    monkeypatch.setattr(images, "MAX_IMAGE", 100)
    monkeypatch.setattr(images, "MAX_TOTAL", 250)
    told = []
    messages, blocks = take_images([with_images(*urls)], accepted=True, tell=told.append)
    assert len(blocks) == text_of(messages[0]).count("is attached") == sent
    assert len(told) == len(urls) - sent and all(reason in line for line in told)


def test_the_newest_images_go_first_and_an_old_one_is_not_complained_of_again(monkeypatch):
    monkeypatch.setattr(images, "MAX_IMAGES", 1)
    told, history = [], [with_images(inline(3)), with_images(inline(6))]
    _, blocks = take_images(history, accepted=True, tell=told.append)
    assert [block["data"] for block in blocks] == ["eHh4eHh4"] and not told
