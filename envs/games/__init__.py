"""The shipped games: all that is particular to one of them."""
