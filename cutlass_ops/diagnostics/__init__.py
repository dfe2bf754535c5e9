"""What a call would run, and how long it takes."""
