"""A list of books that asks for each one's author by a query of its own."""

import sqlite3
import time

import yappi_rs as yrs

database = sqlite3.connect(":memory:")
database.create_function("round_trip", 0, lambda: time.sleep(0.002))
database.executescript("""
    CREATE TABLE writer (id INTEGER PRIMARY KEY, name TEXT);
    CREATE VIEW author AS SELECT * FROM writer WHERE round_trip() IS NULL;
    CREATE TABLE book (title TEXT, author_id INTEGER);
    INSERT INTO writer VALUES (1, 'Anonymous');
""")
database.executemany("INSERT INTO book VALUES (?, 1)", [[f"Volume {n}"] for n in range(60)])


def book_list() -> list[str]:
    lines = []
    for title, author_id in database.execute("SELECT title, author_id FROM book").fetchall():
        [name] = database.execute("SELECT name FROM author WHERE id = ?", [author_id]).fetchone()
        lines.append(f"{title} by {name}")
    return lines


for _ in range(3):
    with yrs.tag("GET /books"):
        book_list()
