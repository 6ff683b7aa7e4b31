"""Jobs on many hosts: the daemon's side. The worker in `agentd.cluster` carries its messages."""
