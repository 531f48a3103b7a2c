"""From a posterior's draws to what ArviZ reads, summaries and cross-validation."""
