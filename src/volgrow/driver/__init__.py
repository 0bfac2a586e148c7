"""volgrow-loop: a CSI driver whose volumes are image files on loop devices.

It keeps nothing in memory. Every call reads the images folder and the kernel's tables afresh, so several
processes can serve one folder, and a call that was cut short is finished by repeating it.
"""
