"""File input and output that every pipeline shares: atomic writes, tables and YAML."""
