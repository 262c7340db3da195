description: Claude
tested: the real CLI with a scripted model
build:
  dockerfile: images/Dockerfile.npm
  version: 0.101.0
  args: {PACKAGE: "@agentclientprotocol/claude-agent-acp", COMMAND: claude-agent-acp}
command: [claude-agent-acp]
tty_command: [~/.acp-sandbox/claude]

network:
  allow: [api.anthropic.com]
  # What keeps the vendor from reaching the network for the agent; see docs/network.md.
  # The fields are those of Anthropic's Python SDK, version 2.25.
  vendor_api:
    credentials: [ANTHROPIC_API_KEY]
    model_requests: ["**/v1/messages", "**/v1/messages/count_tokens", "**/v1/messages/batches"]
    parameters: [beta]
    remove:
      - at: tools
        # The client's own tools have no type. Anthropic runs `code_execution` without a network.
        unless: &without_network
          type: "|custom|(bash|text_editor|memory|computer|computer_toolset|browser_toolset|wait\
            |advisor|code_execution|tool_search_tool_bm25|tool_search_tool_regex)(_[0-9]+)?"
      - {at: mcp_servers}
    url_sources:
      - {at: source.url}
    refuse:
      - {at: tool.definition, unless: *without_network}  # A message can add a tool, too.
    skip: [input_schema, input_examples, content.input, format.schema, output_format.schema]
credentials:
  - env: ANTHROPIC_API_KEY
    hosts: [api.anthropic.com]
    header: x-api-key
    required: true
    # Besides these, the key reaches only the paths that `vendor_api` lists.
    rules:
      - {methods: [GET], paths: ["**/models", "**/models/*"]}
      # At its start Claude reads the restrictions that the key's organisation has set for it.
      - {methods: [GET], paths: ["**/api/claude_code/settings", "**/api/claude_code/policy_limits"]}

env:
  NO_BROWSER: "1"
  CLAUDE_CODE_EAGER_FLUSH: "1"  # `run` kills it right after its reply, which must be on disk by then
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
home_files:
  # Its first mode is otherwise `auto`, in which it asks for no permissions.
  # For Hermes' tools it need not ask, since `forwarded_tools` has decided on them already.
  .claude/settings.json: |
    {"permissions": {"defaultMode": "default", "allow": ["mcp__hermes-host"]},
     "sandbox": {"enabled": false}}
session_files: [.claude/projects]
bundled_files: {.acp-sandbox/claude: claude.py}
untrusted_project:
  env: {CLAUDE_CODE_EXECUTABLE: ~/.acp-sandbox/claude}
  instructions: {.claude/CLAUDE.md: [CLAUDE.md, .claude/CLAUDE.md, CLAUDE.local.md]}
mcp_reports: ["mcp__hermes-host__{tool}"]
