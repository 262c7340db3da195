description: Gemini CLI
tested: the real CLI with a scripted model, in CI
build:
  dockerfile: images/Dockerfile.npm
  version: 0.72.0
  args: {PACKAGE: "@google/gemini-cli", COMMAND: gemini}
command: [gemini]
args: [--acp]
tty_command: [gemini]

network:
  allow: [generativelanguage.googleapis.com]
  # What keeps the vendor from reaching the network for the agent; see docs/network.md.
  # The fields are those of Google's `google-genai` SDK, version 3.12.
  vendor_api:
    credentials: [GEMINI_API_KEY]
    model_requests:
      - "**/*:generateContent"
      - "**/*:streamGenerateContent"
      - "**/*:batchGenerateContent"
      - "**/*:countTokens"
      - "**/*:embedContent"
      - "**/*:batchEmbedContents"
    parameters: [alt, key]
    remove:
      # Every kind of tool that `skip` does not name: googleSearch, urlContext, mcpServers and more.
      - {at: [tools.*, webhookConfig]}
    url_sources:
      - at: fileUri
        unless: 'https://generativelanguage\.googleapis\.com/v1(alpha|beta)?/files/[a-z0-9-]+'
    refuse:
      # A stored cache can hold tools, and a batch's file whole requests, that we have not seen.
      - {at: [cachedContent, inputConfig.fileName]}
    skip:
      - tools.functionDeclarations
      - tools.codeExecution  # Google runs the code without a network.
      - tools.computerUse  # The client carries it out.
      - tools.fileSearch  # It searches only files that were uploaded.
      - functionCall.args
      - functionResponse.response
      - generationConfig.responseSchema
      - generationConfig.responseJsonSchema
credentials:
  - env: GEMINI_API_KEY
    hosts: [generativelanguage.googleapis.com]
    header: x-goog-api-key
    required: true
    # Besides these, the key reaches only the paths that `vendor_api` lists.
    rules:
      - {methods: [GET], paths: ["**/models", "**/models/*"]}

env:
  GEMINI_SANDBOX: "false"
  GEMINI_CLI_NO_RELAUNCH: "true"  # it would start a second Node, with a heap sized for the host's memory
  GEMINI_CLI_TRUST_WORKSPACE: "true"
home_files:
  .gemini/settings.json: |
    {"privacy": {"usageStatisticsEnabled": false}, "telemetry": {"enabled": false},
     "security": {"auth": {"selectedType": "gemini-api-key"}},
     "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false}}
untrusted_project:
  env: {GEMINI_RESTRICTED_MODE: "true"}  # which beats the variable above
  instructions: {.gemini/GEMINI.md: [GEMINI.md]}
  home_files:
    # In that mode it connects to no MCP server, so a command brings it Hermes' forwarded tools.
    .gemini/settings.json: |
      {"tools": {"discoveryCommand": "${ACP_SANDBOX_MCP_COMMAND:-}",
                 "callCommand": "${ACP_SANDBOX_MCP_COMMAND:-}"}}
mcp_files:
  # `forwarded_tools` has decided on these already, so Gemini need not ask.
  .gemini/policies/hermes.toml: |
    [[rule]]
    decision = "allow"
    priority = 100
    toolName = [
      "discovered_tool_{tool}", "mcp_hermes-host_{tool}",
    ]
mcp_reports: ["discovered_tool_{tool}__", "mcp_hermes-host_{tool}__"]
session_files: [.gemini/tmp, .gemini/projects.json]
missing_files_read_empty: true  # it reads a file before creating it, and takes any error for a failure
