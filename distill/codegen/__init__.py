"""Rendering a policy as one standalone file."""
