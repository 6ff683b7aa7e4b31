"""One package for each feature, over the core in `sessions`, which knows none of them.

`start` calls them in order to prepare a session. pyproject.toml says which may import which.
"""
