"""Project folders: who may use them, and what agentd puts into them."""
