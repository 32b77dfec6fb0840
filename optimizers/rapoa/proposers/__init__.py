"""The race's proposers. Each is a `proposer(prompts, evidence, lineage)`, as a user's would be."""
