"""A simulated cloud, kubelet and cluster."""
