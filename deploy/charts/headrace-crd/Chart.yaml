apiVersion: v2
name: headrace-crd
description: The CustomResourceDefinitions that Headrace reads. They stay when the chart is uninstalled.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
