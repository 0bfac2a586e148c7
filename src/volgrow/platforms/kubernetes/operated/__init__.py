"""Growing the volumes of an operator through its resource."""
