"""The search for a switching likelihood's best maximum. It sees only arrays and functions."""
