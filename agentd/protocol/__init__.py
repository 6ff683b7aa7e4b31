"""What travels between the daemon and its clients. Only the standard library is needed."""
