description: Claude
build:
  dockerfile: images/Dockerfile.npm
  version: 0.101.0
  args: {PACKAGE: "@agentclientprotocol/claude-agent-acp", COMMAND: claude-agent-acp}
command: [claude-agent-acp]

network:
  allow: [api.anthropic.com]
credentials:
  - {env: ANTHROPIC_API_KEY, hosts: [api.anthropic.com], header: x-api-key, required: true}

env:
  NO_BROWSER: "1"
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
home_files:
  # Its first mode is otherwise `auto`, in which it asks for no permissions.
  .claude/settings.json: |
    {"permissions": {"defaultMode": "default"}, "sandbox": {"enabled": false}}
session_files: [.claude/projects]
bundled_files: {.acp-sandbox/claude: claude.py}
untrusted_project:
  env: {CLAUDE_CODE_EXECUTABLE: ~/.acp-sandbox/claude}
