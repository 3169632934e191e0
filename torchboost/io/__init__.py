"""Reads users' data files and writes predictions.

Reading has two stages. `formats` opens a file as named Arrow columns whose text is still unparsed. `parser` converts
each column to numbers, dates or categories, with the modules `numbers`, `dates` and `categories`.

`training` runs both stages on a training file and records its decisions in a `FileSchema`. `inference` applies that
schema to test files and to files to predict. `writers` writes the output.

Arrow and DuckDB are slow to import. Only `options`, `schema` and `escaping` can be imported without them.
"""
