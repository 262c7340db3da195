"""Agent profiles, their images and their logins."""
