"""What every optimizer shares: rollouts, candidates, confirmation, the result and events."""
