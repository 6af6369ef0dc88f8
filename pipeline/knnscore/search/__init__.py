"""Searching: finds each query's neighbours in a reference's shards, under the job's rules."""
