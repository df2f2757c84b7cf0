"""`--batch`: follow the rows of a batch through a program, and give it another number of them."""
