"""One folder for each language: from its source to PTX, and from its launches to a trace."""
