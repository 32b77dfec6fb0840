"""Models: servers, hosted providers and the embedded one."""
