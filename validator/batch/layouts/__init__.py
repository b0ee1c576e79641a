"""How each kind of search leaves its run on disk. A layout looks at one folder, or at one record of a table."""
