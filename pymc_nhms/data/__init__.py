"""Users' tables and formulas, checked and turned into arrays."""
