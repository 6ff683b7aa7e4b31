"""`apply` and `export`: people, groups, accounts and projects as one TOML file."""
