description: OpenCode
tested: the real CLI with a scripted model, in CI
build:
  dockerfile: images/Dockerfile.npm
  version: 1.19.5
  args: {PACKAGE: opencode-ai, COMMAND: opencode, PROGRAM: opencode-linux-ARCH/bin/opencode}
command: [opencode]
args: [acp]
tty_command: [opencode]

# This is OpenCode Zen, its makers' own service. docs/agents.md shows how to use another provider.
network:
  allow: [opencode.ai]
  vendor_api:
    credentials: [OPENCODE_API_KEY]
    like: [codex, claude, gemini]
credentials:
  - env: OPENCODE_API_KEY
    hosts: [opencode.ai]
    required: true
    # Besides these, the key reaches only the paths that `vendor_api` lists.
    rules:
      - {methods: [GET], paths: ["**/models"]}

env:
  OPENCODE_DISABLE_AUTOUPDATE: "1"
  OPENCODE_DISABLE_MODELS_FETCH: "1"
  OPENCODE_DISABLE_LSP_DOWNLOAD: "1"
  OPENCODE_DISABLE_DEFAULT_PLUGINS: "1"
home_files:
  # By default it asks for nothing, and can publish a session on the web.
  .config/opencode/opencode.json: |
    {"permission": {"edit": "ask", "bash": "ask", "websearch": "deny"},
     "share": "disabled", "autoupdate": false, "snapshot": false}
  # Without these two it would fetch its library for plugins at each start.
  .config/opencode/node_modules/.keep: "\n"
  .config/opencode/package-lock.json: |
    {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
untrusted_project:
  env: {OPENCODE_DISABLE_PROJECT_CONFIG: "1", OPENCODE_DISABLE_EXTERNAL_SKILLS: "1"}
  # One of its two plugin loaders ignores that switch, and every other.
  hide: [.opencode/, opencode.json, opencode.jsonc]
  instructions: {.config/opencode/AGENTS.md: [AGENTS.md]}
session_files: [.local/share/opencode/opencode.db, .local/share/opencode/opencode.db-wal]
tool_bridge: text
