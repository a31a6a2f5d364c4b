"""From F(s) and M(s) to connected regions: pre, refined and the patches."""
