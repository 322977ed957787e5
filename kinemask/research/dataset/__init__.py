"""The paper's two datasets: scenes, two renderers, and clips on disk."""
