"""What the user asked for: flags, config files and Python keywords, read into one `Options`."""
