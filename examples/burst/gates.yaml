# The script breaks a node, and repair is off by default. `--example burst` passes these as --feature-gates.
NodeRepair: true
