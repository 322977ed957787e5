"""From a Motion to frames, masks, tracks and control videos."""
