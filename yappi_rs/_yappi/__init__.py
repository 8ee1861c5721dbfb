"""yappi's API: its functions, its rows and its collections of rows."""
