# Figures 10.6 and 10.7. The thesis fixes only gain / danger, and the defaults have its value.
danger: 1
gain: 0.1
