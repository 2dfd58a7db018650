"""EC2NodeClass, and what EC2 instance types offer."""
