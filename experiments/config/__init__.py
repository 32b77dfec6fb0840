"""Settings, and the files, variables and flags that they come from."""
