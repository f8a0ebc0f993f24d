"""What services publish for each other, on Redis or on SQLite."""
