"""Pure decisions, each with its rule and reason. Nothing here does I/O."""
