"""What every other folder uses: types, limits, defaults, files, video and downloads. None of it imports torch."""
