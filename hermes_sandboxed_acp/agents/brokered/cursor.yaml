# What `broker: true` adds to the profile. It has not met the real service.
# The hosts and the variable are those of Docker's own kit for Cursor.
network:
  allow: &kit [api3.cursor.sh, repo42.cursor.sh, cursor.com]
credentials:
  - env: CURSOR_API_KEY
    mode: broker
    hosts: *kit
    # Its file store takes nothing but a JWT. A login needs that store, so this is for keys alone.
    with_env: &in_memory {AGENT_CLI_CREDENTIAL_STORE: memory}
  - {env: CURSOR_AUTH_TOKEN, mode: broker, hosts: *kit, with_env: *in_memory}
login:
  mode: broker
  tokens: {hosts: *kit}
