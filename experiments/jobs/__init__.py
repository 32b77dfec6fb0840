"""One job: a task, its models and its folder."""
