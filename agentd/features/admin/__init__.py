"""Administration: people, projects, backups, metrics and reloading the settings."""
