"""OpenDocument files: .odt, .ods and .odp."""
