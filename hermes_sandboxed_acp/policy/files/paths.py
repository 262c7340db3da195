"""Which paths of a workspace are hidden, read-only or private, judged by their names.

Paths are relative to the workspace and use `/`. The tables hold folded names (see names.py), so
they match every spelling. There are three groups of tables:

    secret      always hidden                       .env, id_rsa, .aws/
    ambiguous   hidden if the content is a secret   server.pem, .npmrc
    protected   read-only, since the host runs it   .vscode/, .envrc, .husky/

`PathRules` joins them with the user's patterns.
committed.py has the exceptions for what is in git.
"""

import re
from collections.abc import Callable, Collection, Container, Sequence

from .names import fold, fold_letters, folded_name
from .secret_content import NEVER_SECRET_ENDINGS, SOURCE_ENDINGS
from .secret_content import holds_secret as holds_secret

# Virtual environments have no fixed name, so `is_environment` knows them by their contents.
DEPENDENCY_NAMES = frozenset({"node_modules"})

PROJECT_FILE_NAME = ".acp-sandbox.yaml"
# Nothing frees it: an edit would make it untrusted, and so switch its `hide` and `deny` off.
PROJECT_FILE = "the sandbox's project file"

CREDENTIAL_FOLDERS = (
    ".ssh",
    ".aws",
    ".gnupg",
    ".kube",
    ".azure",
    ".config/gh",
    ".config/gcloud",
    ".password-store",
)

# A name with a slash matches the last two parts of a path.
_SECRET_FOLDERS = dict.fromkeys(
    (*CREDENTIAL_FOLDERS, ".secrets", ".envs", ".env"), "credential folder"
)
_PRIVATE_KEYS = ("id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk")
_CREDENTIAL_FILES = (
    ".netrc",
    "_netrc",
    ".pgpass",
    ".git-credentials",
    ".htpasswd",
    ".vault-token",
    ".vault_pass",
    ".s3cfg",
    ".boto",
    ".dockercfg",
    ".docker/config.json",
    "kubeconfig",
    ".dev.vars",
    ".secrets",
    "credentials.tfrc.json",
    "application_default_credentials.json",
    ".cargo/credentials.toml",
    ".gem/credentials",
    "config/master.key",
    ".streamlit/secrets.toml",
    ".anthropic_oauth.json",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".gemini/oauth_creds.json",
    ".hermes/auth.json",
    "opencode/auth.json",
)
_SECRET_FILES = {
    **dict.fromkeys(_PRIVATE_KEYS, "private key"),
    **dict.fromkeys(_CREDENTIAL_FILES, "credential file"),
}
_KEY_STORES = (".p12", ".pfx", ".jks", ".keystore", ".ppk", ".kdbx")
# One of these words in its name marks an environment file as a template, as in `.env.example`.
_EXAMPLE_WORDS = frozenset(
    {"example", "examples", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema"}
)

# Hiding these by name would break ordinary work: most `.pem` files are certificates, and most
# `.npmrc` files hold no token.
_AMBIGUOUS_ENDINGS = (
    ".pem",
    ".key",
    ".p8",
    ".asc",
    ".tfvars",
    ".tfvars.json",
    ".kubeconfig",
    ".ovpn",
)
_AMBIGUOUS_NAMES = frozenset(
    {
        "hgrc",
        ".npmrc",
        ".yarnrc",
        ".yarnrc.yml",
        ".pypirc",
        ".envrc",
        ".terraformrc",
        ".my.cnf",
        "auth.json",
        "token.json",
    }
)
_AMBIGUOUS_BEGINNINGS = (
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "credentials", "secrets.", "client_secret"),
    *("service-account", "service_account", "serviceaccount"),
)
# `CredentialsStore.kt` is code that handles secrets. Only a source file with one of these whole
# names is where people write their keys down.
_SOURCE_FOR_KEYS = ("secrets", "credentials")

_PROTECTED_BY_KIND = {
    "editor settings": (
        ".vscode",
        ".idea",
        ".zed",
        ".fleet",
        ".run",
        ".devcontainer",
        ".devcontainer.json",
        ".dir-locals.el",
        ".exrc",
        ".nvimrc",
        ".nvim.lua",
        ".lazy.lua",
        ".lvimrc",
        ".helix",
    ),
    "shell start-up file": (
        ".envrc",
        ".direnv",
        "mise.toml",
        ".mise.toml",
        "mise.local.toml",
        ".mise",
        ".bashrc",
        ".bash_profile",
        ".profile",
        ".zshrc",
        ".zshenv",
        ".zprofile",
    ),
    "git hooks": (
        ".husky",
        ".githooks",
        ".pre-commit-config.yaml",
        "lefthook.yml",
        ".lefthook.yml",
        "lefthook-local.yml",
    ),
    PROJECT_FILE: (PROJECT_FILE_NAME,),
    "git config": (".gitconfig",),
    "repository whose config can name programs": (".hg", ".jj", ".sl"),
    "debugger start-up file": (".gdbinit", ".lldbinit"),
    "agent settings": (
        ".mcp.json",
        ".claude",
        ".cursor",
        ".junie",
        ".gemini",
        ".codex",
        ".hermes",
        ".windsurf",
        ".continue",
        ".roo",
        ".kiro",
        ".qwen",
        ".amazonq",
        ".opencode",
        "opencode.json",
        "opencode.jsonc",
        ".vibe",
        ".aider.conf.yml",
    ),
}
_PROTECTED = {name: kind for kind, names in _PROTECTED_BY_KIND.items() for name in names}

# `PathRules.may_apply` uses these three to clear nearly every name of a large tree quickly.
# Between them they must match all that the tables above do.
_LAST_PARTS = {
    name.rpartition("/")[2]
    for name in (*_SECRET_FOLDERS, *_SECRET_FILES, *_AMBIGUOUS_NAMES, *_PROTECTED)
}
_EXTENSIONS = {*_KEY_STORES, *_AMBIGUOUS_ENDINGS, ".env", ".code-workspace"}
_FIRST_LETTERS = {name[:4] for name in (".env", *_AMBIGUOUS_BEGINNINGS)}

Matcher = Callable[[str, bool], bool]  # takes a path, and whether it is a folder


def within(path: str, folders: Container[str]) -> str | None:
    """The member of `folders` that is `path` or holds it, or None.

    The empty path is the workspace itself, so "" is an answer too.

    >>> within("a/b/c", {"a", "x"})
    'a'
    """
    while path not in folders:
        if not path:
            return None
        path = path.rpartition("/")[0]
    return path


def ancestors(path: str) -> list[str]:
    """The folders between the workspace and `path`, outermost first."""
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts))]


def is_environment(names: Collection[str]) -> bool:
    """Whether a folder with these entries is a virtual environment or a conda one."""
    return ("pyvenv.cfg" in names or "conda-meta" in names) and any(
        name in names for name in ("bin", "lib", "Scripts", "Lib")
    )


def is_environment_file(name: str) -> bool:
    """`.env` and its relatives, but not their examples."""
    name = fold(name)
    return _is_named_like_env(name) and _EXAMPLE_WORDS.isdisjoint(re.split(r"[._-]", name))


def is_environment_example(name: str) -> bool:
    """`.env.example` and the like, which people copy to `.env`."""
    return _is_named_like_env(fold(name)) and not is_environment_file(name)


def _is_named_like_env(name: str) -> bool:
    if name.startswith(".envrc") or name.endswith(".d.ts"):
        return name.endswith(".env")
    return name.startswith(".env") or name.endswith(".env")


def begins_secret_name(folder: str) -> bool:
    """Whether a rule for two parts of a path, such as `config/master.key`, starts at `folder`."""
    start = f"{folded_name(folder)}/"
    return any(name.startswith(start) for name in (*_SECRET_FOLDERS, *_SECRET_FILES))


def protected_kind(name: str) -> str | None:
    """What runs a file or folder of this name without being asked to."""
    name = fold(name)
    return "editor settings" if name.endswith(".code-workspace") else _PROTECTED.get(name)


def _secret_kind(path: str, is_dir: bool) -> str | None:
    parts = fold(path).rsplit("/", 2)
    name, with_parent = parts[-1], "/".join(parts[-2:])
    table = _SECRET_FOLDERS if is_dir else _SECRET_FILES
    kind = table.get(name) or table.get(with_parent)
    if kind or is_dir:
        return kind
    if is_environment_file(name):
        return "environment file"
    if name.endswith(".tfstate") or (".tfstate." in name and name.endswith(".backup")):
        return "Terraform state"
    return "key store" if name.endswith(_KEY_STORES) else None


def matcher(key: str, patterns: Sequence[str]) -> Matcher:
    """Matches the gitignore `patterns` of the config key `workspace.<key>`."""
    if not patterns:
        return lambda path, is_dir: False
    # The import is slow, and most runs have no pattern.
    from pathspec import GitIgnoreSpec

    try:
        # People write `./notes.txt`, which git would never match, for `/notes.txt`.
        spec = GitIgnoreSpec.from_lines(
            re.sub(r"^(!?)\./", r"\1/", pattern) for pattern in patterns
        )
    except (ValueError, re.error) as error:
        raise ValueError(f"workspace.{key}: {error}") from None
    return lambda path, is_dir: spec.match_file(f"{path}/" if is_dir else path)


def _folding_matcher(key: str, patterns: Sequence[str]) -> Matcher:
    """Like `matcher`, but it also matches every other spelling of a path.

    Only the lists that restrict the agent use it. A pattern that frees a path frees the one
    spelling that the user wrote.
    """
    exact = matcher(key, patterns)
    if not patterns:
        return exact
    folded_patterns = [fold_letters(pattern) for pattern in patterns]
    same_patterns = folded_patterns == list(patterns)
    folded = exact if same_patterns else matcher(key, folded_patterns)

    def matches(path: str, is_dir: bool) -> bool:
        folded_path = fold(path)
        if folded(folded_path, is_dir):
            return True
        # Folding must never free a path: `!Public.csv` would otherwise exempt `public.csv` too.
        return not (same_patterns and folded_path == path) and exact(path, is_dir)

    return matches


class PathRules:
    """The default tables together with the user's gitignore patterns.

    Each answer is about the path itself. The caller asks about the folders above it.
    """

    def __init__(
        self,
        *,
        hide: Sequence[str] = (),
        reveal: Sequence[str] = (),
        protect: Sequence[str] = (),
        unprotect: Sequence[str] = (),
        private: Sequence[str] = (),
        project_reveal: Sequence[str] = (),
        project_unprotect: Sequence[str] = (),
    ) -> None:
        self._hide = _folding_matcher("hide", hide)
        self._protect = _folding_matcher("protect", protect)
        self.revealed = matcher("reveal", reveal)
        self.unprotected = matcher("unprotect", unprotect)
        self.private = matcher("private", private)
        # A project's exceptions are asked only about the default tables, and are private so that
        # they vouch for nothing else, such as a socket or a link to a file that the user hid.
        self._project_reveals = matcher("reveal", project_reveal)
        self._project_unprotects = matcher("unprotect", project_unprotect)
        self._any_name_may_match = bool(hide or protect)
        # Two sets of rules hide the same paths if these are equal.
        self.hiding_patterns = (tuple(hide), tuple(reveal), tuple(project_reveal))

    def may_apply(self, path: str) -> bool:
        """False for a path that is certainly neither hidden nor protected."""
        name = fold(path.rpartition("/")[2])
        return (
            self._any_name_may_match
            or name in _LAST_PARTS
            or name[name.rfind(".") :] in _EXTENSIONS
            or name[:4] in _FIRST_LETTERS
            or ".tf" in name  # Terraform's names go on after `.tfstate` and `.tfvars`.
        )

    def hidden(self, path: str, is_dir: bool) -> str | None:
        """The rule that hides this path whatever it holds, if there is one."""
        if self._hide(path, is_dir):
            rule: str | None = "workspace.hide"
        elif (rule := _secret_kind(path, is_dir)) and self._project_reveals(path, is_dir):
            return None
        return None if rule and self.revealed(path, is_dir) else rule

    def ambiguous(self, path: str) -> bool:
        """Whether this file is hidden if `holds_secret` says so."""
        name = folded_name(path)
        if name.endswith(SOURCE_ENDINGS):
            is_ambiguous = name.rpartition(".")[0] in _SOURCE_FOR_KEYS
        else:
            begins_so = name.startswith((".envrc", *_AMBIGUOUS_BEGINNINGS))
            is_ambiguous = (
                name in _AMBIGUOUS_NAMES
                or name.endswith(_AMBIGUOUS_ENDINGS)
                or (begins_so and not name.endswith(NEVER_SECRET_ENDINGS))
            )
        return is_ambiguous and not (
            self.revealed(path, False) or self._project_reveals(path, False)
        )

    def protected(self, path: str, is_dir: bool) -> str | None:
        """The rule that makes this path read-only, if there is one."""
        rule = protected_kind(path.rpartition("/")[2])
        if rule == PROJECT_FILE:
            return rule
        if rule and self._project_unprotects(path, is_dir):
            rule = None
        if rule is None and self._protect(path, is_dir):
            rule = "workspace.protect"
        return None if rule and self.unprotected(path, is_dir) else rule
