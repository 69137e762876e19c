"""File formats, each read as blocks of Arrow rows."""
