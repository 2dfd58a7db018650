"""EC2, through aioboto3."""
