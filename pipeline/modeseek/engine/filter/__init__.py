"""The mean-shift filter, which gives F(s) and M(s)."""
