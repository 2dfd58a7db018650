from tests.providers.aws.fixtures import aws, rig

__all__ = ["aws", "rig"]
