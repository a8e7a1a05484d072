"""Data files and tables, read as chunks of converted columns."""
