"""The served folder, which the export writes and `serving` reads. It is a saved format."""
