description: Codex
tested: the real CLI with a scripted model and sign-in, in CI
build:
  dockerfile: images/Dockerfile.npm
  version: 2.13.0
  args: {PACKAGE: "@agentclientprotocol/codex-acp", COMMAND: codex-acp}
command: [codex-acp]
tty_command: [~/.acp-sandbox/codex]

network:
  allow: [api.openai.com]
  # What keeps the vendor from reaching the network for the agent; see docs/network.md.
  # The fields are those of OpenAI's Python SDK, version 3.76.
  vendor_api:
    credentials: [OPENAI_API_KEY]
    model_requests:
      - "**/responses"
      - "**/responses/compact"
      - "**/responses/input_tokens"
      - "**/responses/*/cancel"
      - "**/chat/completions"
      - "**/embeddings"
      - "**/moderations"
      - "**/images/generations"
      - "**/images/edits"
      - "**/audio/speech"
    parameters: [beta, api-version]
    uploads:
      - /v1/audio/transcriptions
      - /v1/audio/translations
    remove:
      # Tools are declared at the top, in items of the input, and in changes to the list of tools.
      # Such a change has no type, hence the empty first alternative.
      - at: [tools, add.definition, replace.definition]
        unless:
          type: "|function|custom|namespace|tool_search|apply_patch|local_shell|shell|computer\
            |computer_use_preview|file_search|image_generation|code_interpreter|clock|video_read\
            |programmatic_tool_calling"
          # A shell must be the client's own, and an interpreter a new one without a network.
          environment.type: "|local"
          container.type: "|auto"
          container.network_policy.type: "|disabled"
      - {at: web_search_options}
    url_sources:
      - {at: [image_url, image_url.url, file_url, audio_url, video_url], unless: "data:.*"}
    refuse:
      - {at: model, unless: "(?!.*-search).*"}  # These models search the web without a tool.
      - {at: prompt.id}  # A stored prompt can hold tools that we have not seen.
      - {at: tool_choice.type, unless: "(?!web_search|mcp).*"}
    skip:
      - tools.parameters
      - tools.output_schema
      - definition.parameters
      - definition.output_schema
      - function.parameters
      - functions.parameters
      - format.schema
      - json_schema.schema
      - arguments
      - metadata
      - client_metadata
    # With some models Codex declares web search in every request, and each turn would be a denial.
    env: {ACP_SANDBOX_NO_HOSTED_TOOLS: "1"}
credentials:
  - env: OPENAI_API_KEY
    hosts: [api.openai.com]
    header: Authorization
    required: true
    # Besides these, the key reaches only the paths that `vendor_api` lists.
    rules:
      - {methods: [GET], paths: ["**/models", "**/models/*"]}
      # This is Codex's web search, which `vendor_api` refuses unless hosted tools are allowed.
      - {methods: [POST], paths: ["**/alpha/search"]}
login:
  command: [~/.acp-sandbox/codex, login]
  device_command: [~/.acp-sandbox/codex, login, --device-auth]
  files: [.codex/auth.json]
  mode: broker
  tokens:
    others: [id_token]
    refresh_url: https://auth.openai.com/oauth/token  # A sign-in gets its tokens there too.
    refresh_fields: {client_id: app_EMoamEEZ73f0CkXaXp7hrann, grant_type: refresh_token}
    refreshed_at: last_refresh
    hosts: [chatgpt.com]
    # The token would also open the account's chats and settings. It reaches only these, and the
    # paths that `vendor_api` lists.
    rules:
      - methods: [GET]
        paths:
          - /backend-api/codex/models
          - /backend-api/wham/accounts/check
          - /backend-api/wham/config/bundle
          - /backend-api/wham/settings/user
          - /backend-api/wham/usage
      - {methods: [POST], paths: [/backend-api/codex/alpha/search]}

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
    features.apps = false
    features.enable_request_compression = false
    cli_auth_credentials_store = "file"

    # Unlike the built-in provider, it takes the key from the environment without a sign-in.
    [model_providers.openai-api]
    name = "OpenAI"
    base_url = "https://api.openai.com/v1"
    env_key = "OPENAI_API_KEY"
    wire_api = "responses"

    # This one is for a login. Unlike the built-in provider, it opens no WebSocket.
    [model_providers.chatgpt]
    name = "OpenAI"
    base_url = "https://chatgpt.com/backend-api/codex"
    requires_openai_auth = true
    wire_api = "responses"
session_files: [.codex/sessions]
bundled_files: {.acp-sandbox/codex: codex.py}
untrusted_project:
  env: {ACP_SANDBOX_UNTRUSTED_PROJECT: "1"}
  instructions: {.codex/AGENTS.md: [AGENTS.md, AGENTS.override.md]}
mcp_reports: ["hermes-host: {tool}"]
