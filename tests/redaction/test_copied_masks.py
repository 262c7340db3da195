"""A mask that the agent copies to another file with its own tools is told of."""

from support.puppet import Editor, install

COPY = """
import os
seen = request("fs/read_text_file", path=os.path.abspath("a.py"))["result"]["content"]
open("b.py", "w").write(seen); open("c.py", "w").write("plain")
"""


def test_the_user_is_told_with_the_turn_and_the_agent_with_its_next_prompt(rig):
    rig.write({"a.py": 'login(password="testpass123")\n'})
    install(rig)
    editor = Editor(rig, "--mode", "review")
    session = editor.open()
    assert "mask was written to b.py. " in "".join(editor.prompt(session, COPY))
    heard = [editor.prompt(session, "report(blocks[1:])")[0] for _ in range(2)]
    assert "mask was written to b.py. " in heard[0] and heard[1] == "[]"
    assert editor.leave() == 0
