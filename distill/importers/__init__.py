"""Importers, which convert agents from other libraries to policies or teachers."""
