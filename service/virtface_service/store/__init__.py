"""The database: one schema for SQLite and PostgreSQL, and the statements that read and change it."""
