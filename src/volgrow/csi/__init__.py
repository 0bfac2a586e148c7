"""The CSI wire definitions and a client for any driver."""
