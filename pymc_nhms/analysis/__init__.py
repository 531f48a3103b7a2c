"""What is computed from parameters once they are known."""
