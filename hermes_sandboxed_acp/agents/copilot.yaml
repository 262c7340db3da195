description: GitHub Copilot CLI
tested: the real CLI with a scripted model and account
build:
  dockerfile: images/Dockerfile.npm
  version: 1.0.102
  args: {PACKAGE: "@github/copilot", COMMAND: copilot, PROGRAM: "@github/copilot-linux-ARCH/copilot"}
command: [copilot]
# Its built-in MCP servers act on GitHub as the user, and it can export a session there.
args: [--acp, --disable-client-telemetry, --disable-builtin-mcps, --no-remote-export]
tty_command: [copilot, --disable-client-telemetry, --disable-builtin-mcps, --no-remote-export]

network:
  allow: &hosts
    - api.github.com
    # The account's plan decides which of these it uses.
    - api.githubcopilot.com
    - api.individual.githubcopilot.com
    - api.business.githubcopilot.com
    - api.enterprise.githubcopilot.com
  rules:
    # Of GitHub's API it needs only the account's plan, and its organisation's restrictions.
    - &account
      host: api.github.com
      methods: [GET]
      paths: [/copilot_internal/user, /copilot_internal/managed_settings]
  vendor_api:
    credentials: [COPILOT_GITHUB_TOKEN]
    like: [codex, claude]
    model_requests: [/auto, /models/session, /models/session/intent]  # These choose a model.
credentials:
  - env: COPILOT_GITHUB_TOKEN
    hosts: *hosts
    header: Authorization
    prefix: github_pat_
    required: true
    # Besides these, the key reaches only the paths that `vendor_api` lists.
    rules:
      - *account
      - {host: "*.githubcopilot.com", methods: [GET], paths: [/models]}

env:
  COPILOT_AUTO_UPDATE: "false"
home_files:
  .copilot/config.json: |
    {"trustedFolders": ["/"]}
untrusted_project:
  # Over ACP it runs hooks even in a project that it does not trust, and with `disableAllHooks`.
  hide: [.github/hooks/, .github/copilot/settings*.json, .claude/settings*.json]
  home_files:
    .copilot/config.json: |
      {"trustedFolders": []}
session_files: [.copilot/session-state]
tool_bridge: text
