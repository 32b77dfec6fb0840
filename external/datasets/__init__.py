"""Data sets, from files and from the hub."""
