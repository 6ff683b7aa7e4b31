"""The slot table, and each person's folders."""
