"""Users' tables: reading them, joining them, and naming the row that is wrong."""
