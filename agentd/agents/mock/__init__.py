"""A stand-in for the model providers, with which `agent check` tries a CLI that has no account."""
