"""The supervisor's modules share one namespace once they are joined, which no linter knows."""

import ast
from collections import Counter
from pathlib import Path

from hermes_sandboxed_acp.channel.guest_code import SUPERVISOR_MODULES, supervisor_source
from hermes_sandboxed_acp.guest import supervisor

FOLDER = Path(supervisor.__file__).parent


def test_every_module_is_sent_after_those_that_it_imports_from():
    assert {path.stem for path in FOLDER.glob("*.py")} == {"__init__", *SUPERVISOR_MODULES}
    for place, name in enumerate(SUPERVISOR_MODULES):
        for node in ast.walk(ast.parse((FOLDER / f"{name}.py").read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                assert node.module in ("interfaces", *SUPERVISOR_MODULES[:place])
                assert not any(alias.asname for alias in node.names)


def test_the_joined_program_is_python_3_9_and_defines_no_name_twice():
    program = ast.parse(supervisor_source(), feature_version=(3, 9))

    defined = Counter()
    for statement in program.body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            defined[statement.name] += 1
        else:
            names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
            defined.update(name.id for name in names if isinstance(name.ctx, ast.Store))

    assert defined["main"] == 1
    assert [name for name, count in defined.items() if count > 1] == []
    assert not [node for node in ast.walk(program) if getattr(node, "level", 0)]
