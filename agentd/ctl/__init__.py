"""agentctl. It imports no server code, and each command only when it is used."""
