"""Fitting: from the reference's files to an encoder, shards and a profile, and their folder."""
