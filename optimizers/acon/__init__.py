"""ACON: learned context compression."""
