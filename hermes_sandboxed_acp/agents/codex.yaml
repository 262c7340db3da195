description: Codex
build:
  dockerfile: images/Dockerfile.npm
  version: 2.13.0
  args: {PACKAGE: "@agentclientprotocol/codex-acp", COMMAND: codex-acp}
command: [codex-acp]

network:
  allow: [api.openai.com]
credentials:
  - {env: OPENAI_API_KEY, hosts: [api.openai.com], header: Authorization, required: true}

env:
  NO_BROWSER: "1"
  INITIAL_AGENT_MODE: agent-full-access  # Codex's own sandbox cannot start inside ours
  CODEX_PATH: ~/.acp-sandbox/codex
home_files:
  .codex/config.toml: |
    model_provider = "openai-api"
    check_for_update_on_startup = false
    analytics.enabled = false
    feedback.enabled = false
    features.plugins = false

    # Unlike the built-in provider, it takes the key from the environment without a sign-in.
    [model_providers.openai-api]
    name = "OpenAI"
    base_url = "https://api.openai.com/v1"
    env_key = "OPENAI_API_KEY"
    wire_api = "responses"
session_files: [.codex/sessions]
bundled_files: {.acp-sandbox/codex: codex.py}
untrusted_project:
  env: {ACP_SANDBOX_UNTRUSTED_PROJECT: "1"}
