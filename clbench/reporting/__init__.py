"""All that a person reads: tables, charts, sentences, pages and the terminal."""
