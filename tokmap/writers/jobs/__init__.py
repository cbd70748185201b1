"""Running a build: its units, their journal, and the workers that take them."""
