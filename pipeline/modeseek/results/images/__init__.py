"""One image's `Result`, with its levels and its trees."""
