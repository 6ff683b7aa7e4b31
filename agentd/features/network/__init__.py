"""What a session may reach: the gateway, allowlists, port forwards and the ssh-agent."""
