"""Which sample comes at which step on which rank."""
