"""Sources of rows: files and in-memory tables, divided into splits that are read in parallel with bounded memory.

`source` defines the interface, and `dataframes` and `file_source` implement it. For files, `listing` expands paths to
`File` objects, and `formats` detects each file's format and delegates to `columnar` or to `text_splits`, which parses
records with a reader from `csv` or `json`.
"""

from streamscore._cpu import prefer_variant

prefer_variant(__path__)
