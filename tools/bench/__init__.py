"""Speed and memory, beside each model's own Python package."""
