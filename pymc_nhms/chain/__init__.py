"""The rules of the hidden chain, on arrays, which formulas and the distributions share."""
