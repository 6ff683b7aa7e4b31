"""What the audit log records about sessions, and how much of it one person can cause."""
