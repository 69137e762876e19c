"""How a table's rows and columns become series."""
