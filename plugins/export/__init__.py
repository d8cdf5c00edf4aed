"""Exporters: the steps that write a finished scene in the formats of other tools, and the report."""
