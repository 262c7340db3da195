"""ACP: framing, the guard that every message passes, and our own client."""
