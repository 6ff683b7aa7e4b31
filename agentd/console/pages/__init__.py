"""A module for each part of the console. Its templates are in the folder of the same name."""
