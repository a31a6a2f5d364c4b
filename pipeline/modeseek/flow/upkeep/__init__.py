"""Work on what a store already holds: check and mend its images, reduce their markers, and share it with other runs."""
