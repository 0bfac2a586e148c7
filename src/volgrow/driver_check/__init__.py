"""Testing a CSI driver's expansion, on scratch volumes."""
