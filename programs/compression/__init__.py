"""ACON's compressors: what an agent is shown of its history."""
