"""Dynamic host volumes, which a program on one client makes, with no CSI."""
