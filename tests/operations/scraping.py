"""Reads what a worker serves."""

import http.client

from prometheus_client.parser import text_string_to_metric_families


class Metrics:
    def __init__(self, text):
        self.families = list(text_string_to_metric_families(text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def total(self, metric, /, **labels):
        return sum(s.value for s in self.samples if s.name == metric and labels.items() <= s.labels.items())


def fetch(port, path):
    """The status and the body, or 0 while nothing listens."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    except ConnectionError:
        return 0, ""
    finally:
        connection.close()
