"""The numeric kernel: vector bin packing by price, on plain arrays that know nothing of Kubernetes."""
