"""Tasks, experiments and the reading of users' files. Everything here returns data."""
