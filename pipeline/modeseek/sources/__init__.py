"""Find files; read one image or window of it, with its mask and metadata."""
