"""Standard errors, profiles, the bootstrap and tests."""
