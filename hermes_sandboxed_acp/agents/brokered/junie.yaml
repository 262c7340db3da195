# What `broker: true` adds to the profile. It has not met the real service.
credentials:
  # JetBrains' own plugin passes the flag too, and a placeholder is safe on a command line.
  - {env: JUNIE_API_KEY, mode: broker, flag: --auth}
