"""The native engine, and the records that it takes."""
