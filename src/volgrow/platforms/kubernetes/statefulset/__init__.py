"""A StatefulSet's claims and their template, grown together without restarting a pod."""
