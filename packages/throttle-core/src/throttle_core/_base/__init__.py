"""What every other folder uses: errors, checks of options, durations, and per-process state."""
