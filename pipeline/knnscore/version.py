"""The release number, which is also part of every run's fingerprint."""

VERSION = "0.2.0"
