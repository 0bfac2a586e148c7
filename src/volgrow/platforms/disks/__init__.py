"""Plain Linux disks: a mounted filesystem and the layers under it. The disk itself is the record."""
