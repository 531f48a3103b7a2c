"""What families and transitions share: their base class, and the compiling of their graphs."""
