"""A model's parts laid out on a table: its steps, initial distribution and parameters."""
