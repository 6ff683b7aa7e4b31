"""What an agent can ask for through the bridge: suggestions, and calls to other Crews."""
