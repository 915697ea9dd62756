"""Word documents in the .docx format."""
