"""What a session may reach and spend: the gateway's part in it, limits, secrets, the audit log."""
