"""NetHack, and MiniHack's small tasks in it."""
