"""Recording what sessions use, and answering who spent what."""
