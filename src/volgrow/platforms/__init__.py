"""Each platform's own facts, causes, remedies and statistics, behind one interface."""
