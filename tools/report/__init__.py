"""Reports from the log: the present status, a month's costs, and a timeline as a page."""
