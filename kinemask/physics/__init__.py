"""The one rigid-body simulator, which drafts and datasets share, with its camera and its settings."""
