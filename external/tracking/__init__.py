"""The journal and MLflow."""
