"""Scripted stand-ins for models and servers."""
