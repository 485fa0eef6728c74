"""An interpreter that follows a bash script without running it."""
