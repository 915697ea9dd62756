"""An index of which files hold which three letters in a row. It only narrows the files that a search reads."""
