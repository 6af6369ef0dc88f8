"""What workers do, as plain functions. The Beam transforms only wire them together."""
