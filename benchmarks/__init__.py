"""Speed, as ratios to the peers in one run. Run `make bench`."""
