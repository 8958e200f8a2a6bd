"""A run's life cycle, and the handlers that answer a script's effects."""
