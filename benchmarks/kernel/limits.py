SUITES: dict = {}
