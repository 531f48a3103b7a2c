"""The results that users hold: thin classes that delegate to the layers beneath."""
