"""The built-in CSI driver: image files on loop devices."""
