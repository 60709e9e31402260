"""Scripts that record what the makers' code gives, for the Rust tests to compare with."""
