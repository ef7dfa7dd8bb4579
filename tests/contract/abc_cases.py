CASES = {}
EXEMPT = {}
