"""Options that are saved for a project, and added to each start."""
