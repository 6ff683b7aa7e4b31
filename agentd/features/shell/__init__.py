"""Further commands, terminals and copies in a live session."""
