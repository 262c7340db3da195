"""What must hold of the view that `diff` gives a terminal, for any file name and content."""

import os
import re

from hermes_sandboxed_acp.report.lines import rendered
from hermes_sandboxed_acp.report.patch_view import file_patches, patch_lines, stat_lines

SEEDS = [
    b"a b/c|one\ndiff --git a/x b/x\n@@ -1 +1 @@\n",
    b'"\\\n\t\xc3\xa9\xff|\x1b[2J\r\x0c\x85\nGIT binary patch\n',
    b"x\nrename to y|\nnew mode 100755",
]


def _quoted(name):
    """As git quotes a name, except that each unusual byte is in octal."""
    escaped = re.sub(rb'[\x00-\x1f"\\\x7f]', lambda match: b"\\%03o" % match[0][0], name)
    return name if escaped == name else b'"%s"' % escaped


def check_patch_view(data):
    """The input is NAME|CONTENT. Its patch reads back as that one file, with no control code."""
    name, _, content = data.partition(b"|")
    if not (name and content):
        return False
    added = [b"+%s\n" % line for line in content.split(b"\n")]
    old, new = _quoted(b"a/" + name), _quoted(b"b/" + name)
    head = b"diff --git %s %s\nnew file mode 100644\n--- /dev/null\n+++ %s\n" % (old, new, new)
    flagged = {os.fsdecode(name): "flagged"}

    (file,) = files = file_patches(b"".join([head, b"@@ -0,0 +1 @@\n", *added]), flagged)

    assert (file.title, file.change) == (os.fsdecode(name), "created")
    assert (file.counts, file.flag(flagged)) == ((len(added), 0), "flagged")
    for line in (*patch_lines(files, flagged), *stat_lines(files, flagged)):
        assert not re.search(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]", rendered(line, colour=False)[:-1])
    return True
