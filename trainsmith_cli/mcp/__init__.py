"""`trainsmith mcp`: a `teach` study whose agent is the user's own MCP client.

`server` speaks the protocol, `opening` starts a study, and `session` turns each call into a stored
turn of its episode. The workflows run under `driver`, a process that outlives a lost client.
"""
