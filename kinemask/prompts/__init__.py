"""Event prompts, predicted by a vision model."""
