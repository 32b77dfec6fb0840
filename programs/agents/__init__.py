"""The episode loop, and the agents that ship."""
