"""The folder that a session works in and shares with others: its leases, its prompt, its guards,
and the trust that a repository's agent settings need.
"""
