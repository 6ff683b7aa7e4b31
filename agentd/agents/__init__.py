"""What agentd knows of the agent CLIs. All that is particular to one of them is in its profile."""
