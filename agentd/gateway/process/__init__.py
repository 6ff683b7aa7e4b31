"""The gateway process. The supervisor imports nothing from here."""
