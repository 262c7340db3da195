"""Keeps an agent's reply from making Hermes' gateway send a host file or fetch a URL.

The gateway reads every reply for three things, and acts on them with the user's rights:

    MEDIA:/any/path        it attaches that file to the chat
    /any/report.pdf        likewise, for a bare path with one of a list of extensions
    ![alt](https://...)    it has the image fetched, so data in the URL passes every host list

All three are defused, whatever they lead to. To let a path through after a check would not be safe:
the agent can swap its file for a symlink before the gateway opens it. Instead, `named_files` lists
what the reply meant to send, and the front attaches copies that it has read inside the container.

The changes are small, and keep the meaning for a reader and for a shell:

    MEDIA:/etc/passwd                  File: /etc/passwd
    see /home/ann/tax.pdf              see //home/ann/tax.pdf
    ![chart](https://x.example/c.png)  ! [chart](https://x.example/c.png)

Before it looks, Hermes deletes some markup, which would join the text on either side, as in
`MED<think></think>IA:`. Such markup therefore gets a space in front. The tests run Hermes' own
functions over random mixtures of all this.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

# The extensions for which the gateway attaches a bare path.
ATTACHED_EXTENSIONS = (
    *("png", "jpg", "jpeg", "gif", "webp", "bmp", "tiff", "svg"),
    *("mp4", "mov", "avi", "mkv", "webm", "3gp", "mp3", "m2a", "wav", "ogg", "opus", "m4a", "flac"),
    *("pdf", "docx", "doc", "odt", "rtf", "txt", "md", "epub", "html", "htm"),
    *("xlsx", "xls", "ods", "csv", "tsv", "json", "xml", "yaml", "yml"),
    *("kmz", "kml", "geojson", "gpx", "pptx", "ppt", "odp", "key"),
    *("zip", "tar", "gz", "tgz", "bz2", "xz", "7z", "rar", "apk", "ipa"),
)

# Markup that Hermes deletes, where it touches the text before it.
_DELETED_MARKUP = re.compile(
    r"(?<=[^\s`])(?=</?(?:[\w.-]+:)?(?:think|thought|reasoning|tool_|function|思考|反思|推理|推敲)"
    r"|\[\[(?:audio_as_voice|as_document))",
    re.IGNORECASE,
)
# Hermes deletes `<function name=...>` with the spaces before it, so a space would not help there.
# An `<img>` is fetched if its first attribute is a URL, or could become one by a deletion.
_ACTIVE_TAG = re.compile(
    r"""<(?=function\b(?![^<>=]*>)|img\s*(?:src=["']?http|[<\[]|$))""", re.IGNORECASE
)
# Any `![`, unless a plain label closes on the same line and no URL follows, as in `vec![1, 2]`.
# A label with other punctuation could lose its `]` to Hermes' masking of secrets.
_REMOTE_IMAGE = re.compile(r"""!(?=\[(?!(?:[^\[\]<=:"-]|-(?!-))*\](?!\(http)))""")
# Hermes ignores the directive's case, and finds its path behind any quotes, markup or line breaks.
_DIRECTIVE = re.compile(r"""media:(?=[\s"'`]*+(?:[/~<\[]|[a-z]:|$))""", re.IGNORECASE)
_PATH_CHARACTERS = re.compile(r"[\w.\-/\\]+")
# A slash at which Hermes would see a path begin. One after a long word counts too, because Hermes
# may mask that word as a secret: `sk-0123456789/etc/a.json` becomes `***/etc/a.json`.
_PATH_START = re.compile(r"(?:(?<![/:\w.])|(?<=[\w-]{10}))/(?=([\w.\-]++))")
# Until a line has one of these, nothing that may follow can change it.
_MAY_CHANGE = re.compile(r"[/:<\[!]|M(?![a-z])")

_FENCED_CODE = re.compile(r"```.*?```", re.DOTALL)
_INLINE_CODE = re.compile(r"`[^`\n]+`")


@dataclass(frozen=True)
class NamedFile:
    path: str
    is_explicit: bool  # It came after `MEDIA:`, so the agent surely meant to send it.


class ReplyDefuser:
    """The rules for one host. `top_level_names` are the entries of its root folder.

    A path that starts with any other name, such as the route `/api/users.json`, is no file there
    and is left alone. Whether the file itself exists is not asked: the reply is replayed to the
    agent later, which would learn the answer.
    """

    def __init__(self, top_level_names: Iterable[str], more_extensions: Iterable[str] = ()) -> None:
        self._top_level_names = {name.casefold() for name in top_level_names}
        extensions = {*ATTACHED_EXTENSIONS, *(name.lstrip(".") for name in more_extensions)}
        self._extension = rf"\.(?:{'|'.join(map(re.escape, sorted(extensions)))})"
        self._any_extension = re.compile(self._extension, re.IGNORECASE)

    def defuse(self, text: str) -> str:
        """`text`, with nothing left in it for the gateway to attach or fetch."""
        return "\n".join(map(self._defuse_line, text.split("\n")))

    def named_files(self, text: str) -> list[NamedFile]:
        """The files that the gateway would have sent for `text`. Like it, this skips code.

        No guarantee rests on this. A path that it misses is merely not attached.
        """
        prose = _FENCED_CODE.sub(" ", text)
        ending = rf"{self._extension}(?!\.?[\w/])"
        quoted = r"""["'`]([~/][^"'`\n]{1,4096})"""
        # An unquoted path may hold spaces if it has a known extension within the same sentence.
        unquoted = rf"""([~/](?:(?![.,] )[^\n:]){{0,500}}?{ending}|[~/][^\s"'`]+)"""
        named: dict[str, bool] = {}
        for found in re.finditer(rf"MEDIA:\s*(?:{quoted}|{unquoted})", prose, re.IGNORECASE):
            named[(found[1] or found[2]).rstrip(".,;:)]}*")] = True
        bare = rf"(?<![/:\w.~-])/[\w.\-/]{{1,4096}}?{ending}"
        for found in re.finditer(bare, _INLINE_CODE.sub(" ", prose), re.IGNORECASE):
            named.setdefault(found[0], False)
        return [NamedFile(path, is_explicit) for path, is_explicit in named.items()]

    def _defuse_line(self, line: str) -> str:
        if not _MAY_CHANGE.search(line):
            return line
        line = _ACTIVE_TAG.sub("&lt;", line)
        line = _DELETED_MARKUP.sub(" ", line)
        line = _REMOTE_IMAGE.sub("! ", line)
        # In lower case it is more likely a key in some YAML, which a space leaves valid.
        line = _DIRECTIVE.sub(
            lambda found: "File: " if found[0] == "MEDIA:" else f"{found[0][:-1]} :", line
        )
        return self._double_slashes(line)

    def _double_slashes(self, line: str) -> str:
        """`//etc/a.json` is the same file as `/etc/a.json`, but Hermes takes it for no path."""
        cuts = [0]
        for word in _PATH_CHARACTERS.finditer(line):
            extensions = [found.start() for found in self._any_extension.finditer(word[0])]
            if not extensions:
                continue
            for slash in _PATH_START.finditer(line, word.start(), word.end()):
                is_in_home = line[slash.start() - 1 : slash.start()] == "~"
                has_extension = slash.start() < word.start() + extensions[-1]
                if has_extension and (is_in_home or self._may_be_top_level(slash[1])):
                    cuts.append(slash.start())
        return "/".join(line[start:end] for start, end in zip(cuts, [*cuts[1:], None], strict=True))

    def _may_be_top_level(self, name: str) -> bool:
        # No listing shows `.`, `..` or the special folders of macOS, such as `/.vol`.
        return name.startswith(".") or name.casefold() in self._top_level_names


class DefusedStream:
    """`ReplyDefuser.defuse` for text that arrives in pieces. The result is the same.

    Every rule looks at one line. The plain start of a line is passed on at once, and the rest
    waits for the line's end.
    """

    def __init__(self, defuser: ReplyDefuser) -> None:
        self._defuser = defuser
        self._passed: list[str] = []
        self._held: list[str] = []

    def feed(self, chunk: str) -> str:
        """What can be shown now."""
        finished, newline, unfinished = chunk.rpartition("\n")
        shown = ""
        if newline:
            self._held.append(finished)
            shown = self.flush() + newline
        if self._held:
            plain_length = 0
        else:
            mark = _MAY_CHANGE.search(unfinished)
            plain_length = mark.start() if mark else len(unfinished)
        self._passed.append(unfinished[:plain_length])
        if plain_length < len(unfinished):
            self._held.append(unfinished[plain_length:])
        return shown + unfinished[:plain_length]

    def flush(self) -> str:
        """The rest, at the end of a line or of the text."""
        passed, held = "".join(self._passed), "".join(self._held)
        self._passed, self._held = [], []
        return self._defuser.defuse(passed + held)[len(passed) :]
