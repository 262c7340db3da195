description: Cursor
tested: a scripted stand-in only, never the real CLI
build: {dockerfile: Dockerfile.cursor}
command: [cursor-agent]
args: [acp]
tty_command: [cursor-agent]

network:
  allow: &api [api2.cursor.sh, api.cursor.com, api5.cursor.sh, "*.api5.cursor.sh"]
env: {NODE_USE_ENV_PROXY: "1"}
credentials:
  - {env: CURSOR_API_KEY, hosts: [api2.cursor.sh], mode: direct, required: true}
  - {env: CURSOR_AUTH_TOKEN, hosts: [api2.cursor.sh], mode: direct, required: true}
login:
  command: [cursor-agent, login]
  hosts: [cursor.com]
  files: [.config/cursor/auth.json]
  # These count with `broker: true`. Cursor also trades a key for tokens, at the URL for a refresh.
  tokens:
    urls: [https://api2.cursor.sh/auth/poll]
    access: accessToken
    refresh: refreshToken
    refresh_url: https://api2.cursor.sh/auth/exchange_user_api_key
    refresh_as: bearer
    hosts: *api

home_files:
  # Its default, a two-way HTTP/2 stream, hangs behind proxies.
  .cursor/cli-config.json: |
    {"version": 1, "network": {"useHttp1ForAgent": true}}
empty_workspace_files:
  .cursor/cli.json: |
    {"permissions": {"allow": [], "deny": [
      "Read(**)", "Read(/**)", "Write(**)", "Write(/**)", "Shell(*)", "WebFetch(*)", "Mcp(*:*)"]}}
# There is no `untrusted_project`, because Cursor documents no switch for it. The undocumented
# --disable-project-configs is said to skip only .cursor/cli.json, which is our deny list above.
session_files: [.cursor/acp-sessions]
session_mode: agent
# Cursor waits for each of these, and reads a flat outcome or an error as a cancellation.
replies:
  cursor/ask_question: {outcome: {outcome: skipped}}
  cursor/create_plan: {outcome: {outcome: accepted}}
  cursor/update_todos: {outcome: {outcome: accepted}}
  cursor/task: {outcome: {outcome: completed}}
  cursor/generate_image: {outcome: {outcome: rejected}}

role: model
vendor_block: cursor_acp
aliases: [cursor-acp, cursor]
overrides:
  HERMES_CURSOR_ACP_COMMAND: command
  HERMES_CURSOR_ACP_ARGS: args
  HERMES_CURSOR_ACP_MODE: session_mode
  HERMES_CURSOR_ACP_CWD: model_workspace
tool_bridge: text  # How it asks for permission to call an MCP tool has not been seen.
