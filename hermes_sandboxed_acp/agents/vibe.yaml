description: Mistral Vibe
tested: the real CLI with a scripted model
build:
  dockerfile: images/Dockerfile.pypi
  version: 3.0.2
  args: {PACKAGE: mistral-vibe, COMMAND: vibe-acp vibe}
command: [vibe-acp]
tty_command: [vibe]

network:
  allow: &hosts [api.mistral.ai, chat.mistral.ai]
  # At its start Vibe reads the restrictions that the key's organisation has set for it.
  rules:
    - &restrictions {host: chat.mistral.ai, methods: [GET], paths: [/api/v1/code/managed-config]}
  vendor_api:
    credentials: [MISTRAL_API_KEY]
    model_requests: ["**/chat/completions"]
    remove:
      - {at: tools, unless: {type: "|function"}}
    url_sources:
      - {at: [image_url, image_url.url, document_url], unless: "data:.*"}
      - {at: input_audio, unless: "(?!https?:).*"}
    skip: [function.parameters, json_schema.schema, arguments, metadata]
credentials:
  - env: MISTRAL_API_KEY
    hosts: *hosts
    header: Authorization
    required: true
    # Besides these, the key reaches only the paths that `vendor_api` lists.
    rules:
      - *restrictions
      - {methods: [GET], paths: ["**/models", "**/models/*"]}

home_files:
  # Its first mode otherwise edits without asking.
  .vibe/config.toml: |
    default_agent = "ask"
    enable_telemetry = false
    enable_connectors = false
    enable_update_checks = false
    enable_auto_update = false
    disabled_tools = ["web_search"]
    experiments.enable = false
  .vibe/trusted_folders.toml: |
    trusted = ["/"]
untrusted_project:
  home_files:
    .vibe/trusted_folders.toml: |
      trusted = []
  instructions: {.vibe/AGENTS.md: [AGENTS.md]}
session_files: [.vibe/logs/session]
tool_bridge: text
