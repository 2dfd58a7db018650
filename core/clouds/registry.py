"""The clouds that Headrace knows. Outside a cloud's own provider and `convert`, only this imports its package."""

from headrace.core.clouds.aws.cloud import AWS
from headrace.core.clouds.azure.cloud import AZURE

CLOUDS = (AWS, AZURE)
BY_NAME = {str(cloud.name): cloud for cloud in CLOUDS}
BY_CLASS_KIND = {cloud.class_kind: cloud for cloud in CLOUDS}
