"""What is proved of a program: shapes, elements, and where rounding matters."""
