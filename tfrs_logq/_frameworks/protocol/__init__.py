"""What each framework must provide: one `Protocol` for each file name in its folder."""
