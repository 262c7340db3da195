"""The project folder as the agent sees it, and what a turn changed in it."""
