"""The one denoising loop, and what runs inside it."""
