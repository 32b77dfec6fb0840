"""Other projects' programs: AppWorld, BALROG and Ray."""
