"""What the transitions imply: probabilities of moves, durations and shares."""
