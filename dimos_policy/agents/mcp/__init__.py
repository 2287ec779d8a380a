"""Serving tools over MCP, and calling a server's."""
