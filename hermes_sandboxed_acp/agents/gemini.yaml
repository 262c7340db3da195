description: Gemini CLI
build:
  dockerfile: images/Dockerfile.npm
  version: 0.72.0
  args: {PACKAGE: "@google/gemini-cli", COMMAND: gemini}
command: [gemini]
args: [--acp]

network:
  allow: [generativelanguage.googleapis.com]
credentials:
  - {env: GEMINI_API_KEY, hosts: [generativelanguage.googleapis.com], header: x-goog-api-key, required: true}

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
session_files: [.gemini/tmp, .gemini/projects.json]
missing_files_read_empty: true  # it reads a file before creating it, and takes any error for a failure
