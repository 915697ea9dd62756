"""The code that runs in a document worker: the process that parses PDFs, Office files and images."""
