"""Changes that come back from a private copy: how they are kept, shown and applied."""
