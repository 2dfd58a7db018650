"""What taking a cluster over from Karpenter would do, and what stands in the way."""
