"""How coefficients are held: blocks, their links, and the vector that they make together."""
