"""What a user asks for. Each subpackage serves a command, or several."""
