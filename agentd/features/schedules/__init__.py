"""Saved jobs, which run at the times of a cron expression or on a signed request."""
