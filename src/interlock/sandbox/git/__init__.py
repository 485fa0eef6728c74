"""Git as state: read without running anything that a repository names."""
