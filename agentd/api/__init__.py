"""The control API. A route parses, authorises, calls and answers."""
