"""What a session may use: memory, CPU, processes, tokens and idle time."""
