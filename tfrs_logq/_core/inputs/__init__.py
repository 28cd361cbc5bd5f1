"""Raw arguments in, one checked, typed batch out. Padding, sequences and ids are settled here."""
