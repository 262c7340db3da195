description: JetBrains Junie
tested: a scripted stand-in only, never the real CLI
build: {dockerfile: Dockerfile.junie}
command: [junie]
args: [--acp=true, --skip-update-check]
tty_command: [junie, --skip-update-check]

network:
  allow:
    # This is the model gateway. It also searches and fetches the web for the agent.
    - ingrazzio-cloud-prod.labs.jb.gg
    - junie.jetbrains.com
    - api.jetbrains.ai
    - resources.jetbrains.com
credentials:
  # `broker: true` should work, since the key travels unchanged as a bearer token. It is untried.
  - env: JUNIE_API_KEY
    hosts: [ingrazzio-cloud-prod.labs.jb.gg, junie.jetbrains.com, api.jetbrains.ai]
    mode: direct
    required: true
login:
  command: [junie, --skip-update-check]
  hosts: [account.jetbrains.com, oauth.account.jetbrains.com]
  files: [.junie/secure_credentials.json]

# Over ACP, Junie trusts the project's .junie folder. Its files can define hooks, turn on Brave
# Mode, start MCP servers and name another model endpoint. Each kind of file has its own switch.
untrusted_project:
  env:
    JUNIE_CONFIG_DEFAULT_LOCATIONS: "false"
    JUNIE_MCP_DEFAULT_LOCATIONS: "false"
    JUNIE_MODEL_DEFAULT_LOCATIONS: "false"
# Recent builds start in `brave-auto`, where a model approves commands and we are never asked.
brave: false
brave_option: brave_mode
session_files: [.junie/sessions]
trailing_text: 2.5
missing_files_read_empty: true

role: agent
vendor_block: junie_acp
aliases: [junie-acp, junie, jetbrains-junie-acp, junie-acp-agent]
overrides:
  HERMES_JUNIE_ACP_COMMAND: command
  JUNIE_CLI_PATH: command
  HERMES_JUNIE_ACP_ARGS: args
tool_bridge: text  # How it asks for permission to call an MCP tool has not been seen.
