"""Distillation into a LoRA adapter."""
