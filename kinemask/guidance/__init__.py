"""The signals that steer a video model: velocity masks, force blobs and Time-to-Move's guide."""
