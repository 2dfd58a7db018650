"""Virtual machines on Azure, for AKSNodeClass."""
