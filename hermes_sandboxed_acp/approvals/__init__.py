"""Who answers an agent's permission request: a setting, rules, Jev or a person."""
